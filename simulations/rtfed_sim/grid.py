"""A Flower grid inside one process. Every message is serialised on its way, as on a network."""

from collections.abc import Iterable, Mapping

from flwr.app import Message
from flwr.clientapp import ClientApp
from flwr.common.serde import message_from_proto, message_to_proto
from flwr.proto.message_pb2 import Message as MessageProto

from rtfed_server.link.grid import InstalledGrid, context_of


class InProcessGrid(InstalledGrid):
    def __init__(self, apps: Mapping[int, ClientApp]) -> None:
        super().__init__(apps)
        self._apps = apps

    def pull_messages(self, message_ids: Iterable[str]) -> Iterable[Message]:
        """A site works when its reply is taken, so only one site's reply is in memory at a time."""
        for message_id in list(message_ids):
            message = _carried(self._sent.pop(message_id))
            node = message.metadata.dst_node_id
            yield _carried(self._apps[node](message, context_of(node)))


def _carried(message: Message) -> Message:
    return message_from_proto(MessageProto.FromString(message_to_proto(message).SerializeToString()))
