"""The site as a Flower node. In this file alone the client uses Flower's internals.

A stock SuperNode fetches and runs the app bundle that a run names. This one makes three Fleet calls, none of which
can carry code, and hands every message to the installed ClientApp.

It sends no heartbeats. One that was due during a computation would leave late by as much as the computation holds the
processor, which depends on the patients. So nothing at all leaves between a message and its reply.
"""

import contextlib
import logging
from collections.abc import Iterator

from cryptography.hazmat.primitives.asymmetric import ec
from flwr.app import Context, MessageType, RecordDict
from flwr.clientapp import ClientApp
from flwr.common.serde import message_from_proto, message_to_proto
from flwr.proto import node_pb2
from flwr.proto.fleet_pb2 import ActivateNodeRequest, PullMessagesRequest, PushMessagesRequest
from flwr.supercore.primitives.asymmetric import public_key_to_bytes
from flwr.supernode.fleet_http_client import FleetHttpClient
from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor

from rtfed.wire.keys import Keys
from rtfed_client.connection import Connection, Unreachable


def _node_key(keys: Keys) -> ec.EllipticCurvePrivateKey:
    return ec.derive_private_key(int.from_bytes(keys.derive("node", 47)) + 1, ec.SECP384R1())


def public_node_key(keys: Keys) -> bytes:
    return public_key_to_bytes(_node_key(keys).public_key())


class _Fleet(FleetHttpClient):
    """Over our own connection, since Flower's follows redirects and reads answers of any size."""

    def __init__(self, connection: Connection) -> None:
        key = _node_key(connection.membership.keys)
        self._base_url = ""
        self._interceptors = (NodeAuthHttpInterceptor(key, key.public_key()),)
        self._retry_invoker = None
        self._client = connection.http


class Node:
    """Raises `Unreachable` for whatever goes wrong on the way. A new one can take over at once."""

    def __init__(self, connection: Connection) -> None:
        logging.getLogger("flwr").setLevel(logging.CRITICAL)
        self._connection = connection
        self._fleet = _Fleet(connection)
        key = public_node_key(connection.membership.keys)
        with self._explained():
            active = self._fleet.ActivateNode(ActivateNodeRequest(public_key=key))
        self._node = node_pb2.Node(node_id=active.node_id)

    def answer_next(self, app: ClientApp) -> bool:
        """Whether a message came. The link holds the call open for a while if there is none."""
        with self._explained():
            pulled = self._fleet.PullMessages(PullMessagesRequest(node=self._node)).messages_list
            if not pulled:
                return False
            message = message_from_proto(pulled[0])
            if message.metadata.message_type != MessageType.QUERY:  # The only type that rtfed sends.
                raise ValueError
        reply = app(message, Context(message.metadata.run_id, self._node.node_id, {}, RecordDict(), {}))
        with self._explained():
            self._fleet.PushMessages(PushMessagesRequest(node=self._node, messages_list=[message_to_proto(reply)]))
        return True

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            with self._connection.explained():
                yield
        except (ValueError, TypeError, KeyError, AttributeError):
            raise Unreachable("message", "The coordinator sent something that is not an rtfed message.") from None
