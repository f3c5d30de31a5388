"""Carries one signed packet to every site over a Flower grid, and brings back their checked answers."""

from collections.abc import Mapping
from typing import Any

from flwr.app import Message, MessageType
from flwr.serverapp import Grid

from rtfed.errors import Refusal, RtfedError
from rtfed.schema.envelope import unwrap, wrap
from rtfed.schema.keys import Keys
from rtfed.schema.messages import Declined, Member, Packet, open_packet


class Courier:
    def __init__(self, grid: Grid, keys: Keys, nodes: Mapping[int, Member]) -> None:
        self._grid = grid
        self._keys = keys
        self._nodes = nodes

    def ask_all(self, packet: Packet[Any]) -> dict[str, Packet[Any]]:
        """The answers by site name."""
        wire = packet.signed(self._keys)
        messages = [Message(wrap(wire), node, MessageType.QUERY) for node in self._nodes]
        replies = {reply.metadata.src_node_id: reply for reply in self._grid.send_and_receive(messages)}
        return {site.name: _checked(replies[node], site, packet) for node, site in self._nodes.items()}


def _checked(reply: Message, site: Member, asked: Packet[Any]) -> Packet[Any]:
    try:
        answer = open_packet(unwrap(reply), site.signing)
    except Refusal as fault:
        raise RtfedError(f"The answer of {site.name} cannot be used. {fault}") from None
    if isinstance(answer.header, Declined):
        raise RtfedError(f"{site.name} declined. {answer.header.reason}")
    if getattr(answer.header, "request", None) != asked.digest:
        raise RtfedError(f"{site.name} answered another request than the one it was sent.")
    return answer
