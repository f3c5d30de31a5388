"""The SuperLink's state and the three Fleet calls that a site needs, in memory.

There is no Control API, no Runtime API and no app bundle. Whatever a restart loses here, the journal sends again.
A packet travels inside its message, so a round takes a site two requests. There are no heartbeats: a site's open call
for work shows that it is there, and one that holds a message is silent until it replies.
"""

import logging
import time
from base64 import b64decode
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime

from flwr.app import Message, MessageType, Metadata
from flwr.app.message import make_message
from flwr.common.constant import (
    NOOP_ACCOUNT_NAME,
    NOOP_FLWR_AID,
    SUPERLINK_NODE_ID,
    SYSTEM_TIME_TOLERANCE,
    TIMESTAMP_HEADER,
    TIMESTAMP_TOLERANCE,
    Status,
)
from flwr.common.serde import message_from_proto, message_to_proto
from flwr.proto import fleet_pb2
from flwr.proto.message_pb2 import ObjectTree
from flwr.server.superlink.linkstate.in_memory_linkstate import InMemoryLinkState
from flwr.supercore.constant import (
    FLEET_HTTP_PUBLIC_KEY_HEADER,
    FLEET_HTTP_SIGNATURE_HEADER,
    NOOP_FEDERATION_ID,
    NodeStatus,
    TaskType,
)
from flwr.supercore.error import FlowerError
from flwr.supercore.object_store.in_memory_object_store import InMemoryObjectStore
from flwr.supercore.primitives.asymmetric import bytes_to_public_key, verify_signature
from flwr.superlink.federation import NoOpFederationManager
from flwr.superlink.servicer.fleet import fleet_handlers
from google.protobuf.message import DecodeError

from rtfed.errors import Refusal
from rtfed.wire.envelope import unwrap, wrap
from rtfed.wire.invitation import Cause
from rtfed_server.roster import Roster, Site

ACTIVATE, PULL, PUSH = FLEET_PATHS = tuple(
    f"/v1/fleet/{call}" for call in ("activate-node", "pull-messages", "push-messages")
)
_HEARTBEAT_SECONDS = 10
"""Flower counts a node as offline twice this long after its last call."""
_FOREVER_SECONDS = 1e9
_BATCH_BYTES = 64 << 20


class TurnAway(Exception):
    def __init__(self, cause: Cause) -> None:
        self.cause = cause


@dataclass(frozen=True)
class _Parcel:
    message: Message
    reply_bytes: int
    digest: str


def authenticate(headers: Mapping[str, str], roster: Roster) -> Site:
    """Flower's own check of a node's key, made before the request's body is read."""
    try:
        site = roster.by_node_key(b64decode(headers[FLEET_HTTP_PUBLIC_KEY_HEADER], validate=True))
        timestamp, signature = headers[TIMESTAMP_HEADER], b64decode(headers[FLEET_HTTP_SIGNATURE_HEADER], validate=True)
        if site is None or not verify_signature(bytes_to_public_key(site.node_key), timestamp.encode(), signature):
            raise TurnAway("unknown")
        age = time.time() - datetime.fromisoformat(timestamp).timestamp()
    except (KeyError, ValueError, TypeError):
        raise TurnAway("unknown") from None
    if site.revoked:
        raise TurnAway("revoked")
    if not -SYSTEM_TIME_TOLERANCE < age < TIMESTAMP_TOLERANCE + SYSTEM_TIME_TOLERANCE:
        raise TurnAway("clock")
    return site


def pushed_wire(body: bytes) -> bytes:
    """The packet in a push, if it holds one."""
    try:
        (reply,) = fleet_pb2.PushMessagesRequest.FromString(body).messages_list
        return unwrap(message_from_proto(reply))
    except (DecodeError, Refusal, ValueError, TypeError, KeyError):
        return b""


class SuperLink:
    """For one thread. It holds at most one message for each site and topic, such as a study's ID."""

    def __init__(self) -> None:
        logging.getLogger("flwr").setLevel(logging.CRITICAL)
        self._state = state = InMemoryLinkState(NoOpFederationManager(), InMemoryObjectStore())
        self._run = state.create_run(None, None, None, {}, NOOP_FEDERATION_ID, None, None, TaskType.SERVER_APP)
        for task in state.task_store.values():
            task.status.status = Status.RUNNING  # With no task token, nothing can time the run out.
        self._parcels: dict[int, dict[str, _Parcel]] = {}
        self._took: dict[int, float] = {}

    def _node(self, site: Site) -> int:
        node = self._state.get_node_id_by_public_key(site.node_key)
        if node is None:
            node = self._state.create_node(NOOP_FLWR_AID, NOOP_ACCOUNT_NAME, site.node_key, _HEARTBEAT_SECONDS)
            self._state.nodes[node].status = NodeStatus.OFFLINE  # Flower keeps no message for a node it never saw.
            self._parcels[node] = {}
        return node

    def is_online(self, site: Site) -> bool:
        return bool(self._state.get_node_info(node_ids=[self._node(site)], statuses=[NodeStatus.ONLINE]))

    def busy_since(self, site: Site) -> float | None:
        """When it took the message that it has yet to answer, if it has not called since."""
        return self._took.get(self._node(site))

    def hung_up(self, site: Site) -> None:
        self._took.pop(self._node(site), None)
        self._state.deactivate_node(self._node(site))

    def post(self, topic: str, wire: bytes, to: Mapping[str, Site], reply_bytes: int, digest: str = "") -> None:
        """`to` is by message ID, and `digest` is the packet's. The message replaces the topic's earlier one."""
        content = wrap(wire)
        for message_id, site in to.items():
            node = self._node(site)
            self._drop(node, topic)
            metadata = Metadata(
                self._run, message_id, SUPERLINK_NODE_ID, node, "", "", time.time(), _FOREVER_SECONDS, MessageType.QUERY
            )
            self._parcels[node][topic] = parcel = _Parcel(make_message(metadata, content), reply_bytes, digest)
            self._state.store_message_ins(parcel.message)
            self._state.object_store.preregister(self._run, ObjectTree(object_id=message_id))

    def withdraw(self, topic: str, site: Site) -> None:
        self._drop(self._node(site), topic)

    def awaited(self, site: Site) -> dict[str, str]:
        """By topic, the digest of each packet that the site has yet to answer."""
        return {topic: parcel.digest for topic, parcel in self._unanswered(site).items()}

    def answer(self, topic: str, site: Site, wire: bytes) -> None:
        """Takes a site's packet as its reply, although it may have come in answer to an earlier copy of the message."""
        node = self._node(site)
        asked = self._parcels[node][topic].message.metadata.message_id
        named = self._run, f"reply to {asked}", node, SUPERLINK_NODE_ID, asked, ""
        metadata = Metadata(*named, time.time(), _FOREVER_SECONDS / 2, MessageType.QUERY)
        self._state.store_message_res(make_message(metadata, wrap(wire)))

    def holds(self, message_id: str) -> bool:
        return message_id in self._state.message_ins_store

    def is_answered(self, message_id: str) -> bool:
        return message_id in self._state.message_ins_id_to_message_res_id

    def collect(self, topic: str, message_ids: Iterable[str]) -> bytes:
        """Hands over replies, and forgets them."""
        batch = fleet_pb2.PullMessagesResponse()
        for message_id in filter(self.is_answered, message_ids):
            reply = self._state.message_res_store[self._state.message_ins_id_to_message_res_id[message_id]]
            batch.messages_list.append(message_to_proto(reply))
            self._drop(reply.metadata.src_node_id, topic)
            if batch.ByteSize() > _BATCH_BYTES:
                break
        return batch.SerializeToString()

    def _drop(self, node: int, topic: str) -> None:
        if parcel := self._parcels[node].pop(topic, None):
            self._state.delete_messages({parcel.message.metadata.message_id})
            self._state.object_store.delete(parcel.message.metadata.message_id)

    def _unanswered(self, site: Site) -> dict[str, _Parcel]:
        parcels = self._parcels[self._node(site)].items()
        return {topic: parcel for topic, parcel in parcels if not self.is_answered(parcel.message.metadata.message_id)}

    def has_work(self, site: Site) -> bool:
        return bool(self._unanswered(site))

    def largest_reply(self, site: Site) -> int:
        return max((parcel.reply_bytes for parcel in self._unanswered(site).values()), default=0)

    def call(self, path: str, site: Site, body: bytes) -> bytes:
        """One of the Fleet calls, from a site that has been authenticated."""
        calls = {ACTIVATE: self._activate, PULL: self._pull, PUSH: self._push}
        try:
            return calls[path](site, body)
        except (DecodeError, FlowerError, ValueError, TypeError, KeyError):
            raise TurnAway("invalid") from None

    def check_pull(self, site: Site, body: bytes) -> None:
        try:
            self._check_node(site, fleet_pb2.PullMessagesRequest.FromString(body).node.node_id)
        except DecodeError:
            raise TurnAway("invalid") from None

    def _check_node(self, site: Site, claimed: int) -> None:
        if claimed != self._node(site):
            raise TurnAway("inactive")
        self._took.pop(claimed, None)
        self._state.acknowledge_node_heartbeat(claimed, _HEARTBEAT_SECONDS)

    def _activate(self, site: Site, body: bytes) -> bytes:
        self.hung_up(site)  # A site that was killed can come back at once.
        request = fleet_pb2.ActivateNodeRequest(public_key=site.node_key, heartbeat_interval=_HEARTBEAT_SECONDS)
        return fleet_handlers.activate_node(request, self._state).SerializeToString()

    def _pull(self, site: Site, body: bytes) -> bytes:
        self.check_pull(site, body)
        for parcel in self._unanswered(site).values():
            self._took[self._node(site)] = time.time()
            parcel.message.metadata.delivered_at = ""  # A site does one thing at a time, so it has lost these.
        request = fleet_pb2.PullMessagesRequest.FromString(body)
        return fleet_handlers.pull_messages(request, self._state, self._state.object_store).SerializeToString()

    def _push(self, site: Site, body: bytes) -> bytes:
        request = fleet_pb2.PushMessagesRequest.FromString(body)
        self._check_node(site, request.node.node_id)
        (reply,) = request.messages_list
        if reply.metadata.src_node_id != request.node.node_id or not reply.metadata.reply_to_message_id:
            raise TurnAway("invalid")
        # The link names and dates the reply itself, so that no site can shadow another's or have its own expire.
        reply.metadata.message_id = f"reply to {reply.metadata.reply_to_message_id}"
        reply.metadata.created_at, reply.metadata.ttl = time.time(), _FOREVER_SECONDS / 2
        if not self.is_answered(reply.metadata.reply_to_message_id):
            self._state.store_message_res(message_from_proto(reply))
        return fleet_pb2.PushMessagesResponse().SerializeToString()
