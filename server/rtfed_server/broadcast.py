"""Carries one signed packet to every site over a Flower grid, and brings back their checked answers."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from flwr.app import Message, MessageType
from flwr.serverapp import Grid

from rtfed.errors import Refusal
from rtfed.terminal import printable
from rtfed.wire.envelope import unwrap, wrap
from rtfed.wire.keys import Keys
from rtfed.wire.messages import Declined, Member, Packet, open_packet
from rtfed_server.rounds import Sums, added

_LONGEST_PAUSE_SECONDS = 5.0
_TICK_SECONDS = 0.05

Watch = Callable[[Mapping[str, str]], None]
"""Is told, again and again, who is being waited for and why. It may raise to end the waiting."""


class NotYet(Exception):
    """The site is to be asked again. The message says why."""


class SiteDeclined(Refusal):
    def __init__(self, site: str, reason: str) -> None:
        super().__init__(f"{site} declined. {reason}")
        self.site = site


class Broadcaster:
    def __init__(self, grid: Grid, keys: Keys, nodes: Mapping[int, Member], watch: Watch | None = None) -> None:
        self._grid = grid
        self._keys = keys
        self._nodes = nodes
        self._watch = watch or (lambda waiting: None)

    def sums(self, packet: Packet[Any], size: int, *, by_site: bool) -> Sums:
        return added(self.answers(packet), [site.name for site in self._nodes.values()], size, by_site=by_site)

    def to(self, site: str) -> "Broadcaster":
        """A broadcaster to that site alone."""
        nodes = {node: member for node, member in self._nodes.items() if member.name == site}
        return Broadcaster(self._grid, self._keys, nodes, self._watch)

    def tell(self, packet: Packet[Any]) -> None:
        for _ in self.answers(packet):
            pass

    def answers(
        self, packet: Packet[Any], check: Callable[[str, Packet[Any]], None] | None = None
    ) -> Iterator[tuple[str, Packet[Any]]]:
        """Each site's name and answer, however long it takes. A site is asked again if `check` raises `NotYet`."""
        content = wrap(packet.signed(self._keys))
        due = dict.fromkeys(self._nodes, 0.0)
        sent: dict[str, int] = {}
        tries: Counter[int] = Counter()
        waiting = {site.name: "" for site in self._nodes.values()}
        while waiting:
            self._watch(waiting)
            if ready := [node for node, moment in due.items() if moment <= time.monotonic()]:
                messages = [Message(content, node, MessageType.QUERY) for node in ready]
                sent |= zip(self._grid.push_messages(messages), ready, strict=True)
                due = {node: moment for node, moment in due.items() if node not in ready}
            if not sent:
                time.sleep(_TICK_SECONDS)
                continue
            for reply in self._grid.pull_messages(list(sent)):
                node = sent.pop(reply.metadata.reply_to_message_id)
                site = self._nodes[node]
                try:
                    answer = _checked(reply, site, packet)
                    if check:
                        check(site.name, answer)
                except NotYet as why:
                    waiting[site.name] = printable(str(why))
                    tries[node] += 1
                    due[node] = time.monotonic() + min(0.2 * tries[node], _LONGEST_PAUSE_SECONDS)
                else:
                    del waiting[site.name]
                    yield site.name, answer


def _checked(reply: Message, site: Member, asked: Packet[Any]) -> Packet[Any]:
    """Only what the site has signed for this very packet can end a study; all else may be the network's doing."""
    if reply.has_error():
        raise NotYet("")
    try:
        answer = open_packet(unwrap(reply), site.signing)
    except Refusal as fault:
        raise NotYet(f"Its answer cannot be used. {fault}") from None
    if getattr(answer.header, "request", None) != asked.digest:
        raise NotYet("It answered something else than it was sent.")
    if isinstance(answer.header, Declined):
        if answer.header.for_now:
            raise NotYet(answer.header.reason)
        raise SiteDeclined(site.name, answer.header.reason)
    return answer
