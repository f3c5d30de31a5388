"""Flower grids that run an installed ServerApp: what they have in common, and the one over the SuperLink."""

import contextlib
import secrets
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TypeVar

from flwr.app import Context, Error, Message, RecordDict
from flwr.common.constant import SUPERLINK_NODE_ID, ErrorCode
from flwr.common.serde import message_from_proto
from flwr.proto.fleet_pb2 import PullMessagesResponse
from flwr.serverapp import Grid, ServerApp
from flwr.supercore.run import Run
from flwr.supercore.task_identity import TaskIdentity

from rtfed.wire.envelope import unwrap
from rtfed.wire.messages import Member, Terms
from rtfed_server.control import ControlClient, ServerDown

T = TypeVar("T")

FIRST_NODE = SUPERLINK_NODE_ID + 1
_RUN_ID = 1
_RETRY_SECONDS = 0.5


def context_of(node: int) -> Context:
    return Context(run_id=_RUN_ID, node_id=node, node_config={}, state=RecordDict(), run_config={})


class InstalledGrid(Grid):
    """A subclass pushes and pulls."""

    def __init__(self, nodes: Iterable[int]) -> None:
        self._node_ids = list(nodes)
        self._run = Run.create_empty(_RUN_ID)
        self._sent: dict[str, Message] = {}

    def serve(self, main: Callable[[Grid], T]) -> T:
        """Runs the coordinator as a ServerApp, and returns what `main` does."""
        app, outcome = ServerApp(), []
        app.main()(lambda grid, _: outcome.append(main(grid)))
        TaskIdentity.task_id, TaskIdentity.run_id, TaskIdentity.node_id = 1, _RUN_ID, SUPERLINK_NODE_ID
        app(self, context_of(SUPERLINK_NODE_ID))
        return outcome[0]

    def set_run(self, run: Run) -> None:
        self._run = run

    @property
    def run(self) -> Run:
        return self._run

    def create_message(
        self, content: RecordDict, message_type: str, dst_node_id: int, group_id: str, ttl: float | None = None
    ) -> Message:
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)

    def get_node_ids(self) -> Iterable[int]:
        return self._node_ids

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        pushed = {secrets.token_hex(32): message for message in messages}
        for message_id, message in pushed.items():
            message.metadata.__dict__["_message_id"] = message_id
        self._sent |= pushed
        return list(pushed)

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> Iterator[Message]:
        """Has no timeout: a site that is down pauses the study."""
        pushed = self.push_messages(messages)
        while waiting := [message_id for message_id in pushed if message_id in self._sent]:
            yield from self.pull_messages(waiting)


class LinkGrid(InstalledGrid):
    """For one study. A message that the server has lost, or never got, comes back as an error."""

    def __init__(self, control: ControlClient, terms: Terms, reply_bytes: int) -> None:
        self.nodes: Mapping[int, Member] = dict(enumerate(terms.roster, FIRST_NODE))
        super().__init__(self.nodes)
        self._control = control
        self._study = terms.id
        self._reply_bytes = reply_bytes

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        pushed = super().push_messages(messages)
        by_wire: dict[bytes, dict[str, str]] = {}
        for message_id in pushed:
            message = self._sent[message_id]
            by_wire.setdefault(unwrap(message), {})[message_id] = self.nodes[message.metadata.dst_node_id].signing
        for wire, to in by_wire.items():
            with contextlib.suppress(ServerDown):
                self._control.post(self._study, wire, to, self._reply_bytes)
        return pushed

    def pull_messages(self, message_ids: Iterable[str]) -> Iterator[Message]:
        try:
            lost, batch = self._control.collect(self._study, list(message_ids))
        except ServerDown:
            time.sleep(_RETRY_SECONDS)
            return
        for proto in PullMessagesResponse.FromString(batch).messages_list:
            del self._sent[proto.metadata.reply_to_message_id]
            yield message_from_proto(proto)
        for message_id in lost:
            yield Message(Error(ErrorCode.MESSAGE_UNAVAILABLE), reply_to=self._sent.pop(message_id))
