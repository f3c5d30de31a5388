"""What the two adapters assume of Flower's internals. Run this first after changing Flower's version."""

import ast
import secrets
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
from flwr.app import Message
from flwr.clientapp import ClientApp
from flwr.common.serde import message_from_proto
from flwr.proto.fleet_pb2 import PullMessagesResponse

import rtfed
import rtfed_client
import rtfed_server
import rtfed_sim
from rtfed.wire.envelope import unwrap, wrap
from rtfed.wire.keys import Keys
from rtfed_client.connection import Connection
from rtfed_client.node import Node, public_node_key
from rtfed_server.link.superlink import FLEET_PATHS, SuperLink, authenticate
from rtfed_server.roster import Site

PUBLIC = {"flwr.app", "flwr.clientapp", "flwr.serverapp"}
ADAPTERS = {"rtfed_client/node.py", "rtfed_server/link/superlink.py", "rtfed_server/link/grid.py", "rtfed_sim/grid.py"}


def test_flower_is_the_version_that_the_adapters_were_written_for():
    assert version("flwr") == "1.42.0"


def test_only_the_adapters_use_flowers_internals():
    users = set()
    for root in (Path(package.__file__).parent for package in (rtfed, rtfed_client, rtfed_server, rtfed_sim)):
        for file in root.rglob("*.py"):
            for node in ast.walk(ast.parse(file.read_bytes())):
                names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
                names += [node.module or ""] if isinstance(node, ast.ImportFrom) else []
                if any(name.startswith("flwr") and name not in PUBLIC for name in names):
                    users.add(file.relative_to(root.parent).as_posix())
    assert users == ADAPTERS


def test_a_message_reaches_a_node_that_was_away_or_killed_and_leaves_nothing_behind():
    link, keys = SuperLink(), Keys()
    site = Site(None, public_node_key(keys), False)

    def serve(request):
        assert request.url.path in FLEET_PATHS
        assert authenticate(request.headers, SimpleNamespace(by_node_key={site.node_key: site}.get)) is site
        return httpx.Response(200, content=link.call(request.url.path, site, request.content))

    connection = object.__new__(Connection)
    connection.membership = SimpleNamespace(keys=keys)
    connection.http = httpx.Client(base_url="https://hub.test", transport=httpx.MockTransport(serve), trust_env=False)
    echo = ClientApp()
    echo.query()(lambda message, _: Message(wrap(unwrap(message)[::-1]), reply_to=message))

    replaced, message_id = secrets.token_hex(32), secrets.token_hex(32)
    link.post("study", b"old", {replaced: site}, 0)
    link.post("study", b"abc", {message_id: site}, 0)
    assert not link.is_online(site)
    with pytest.raises(ZeroDivisionError):
        Node(connection).answer_next(lambda *_: 1 / 0)
    node = Node(connection)
    assert link.is_online(site)

    def after_a_long_silence(message, context):
        (known,) = link._state.nodes.values()
        known.online_until = 1
        assert not link.is_online(site)
        assert link.busy_since(site)
        return echo(message, context)

    assert [node.answer_next(after_a_long_silence), node.answer_next(echo)] == [True, False]
    assert (link.is_online(site), link.busy_since(site)) == (True, None)
    (reply,) = PullMessagesResponse.FromString(link.collect("study", [replaced, message_id])).messages_list
    assert unwrap(message_from_proto(reply)) == b"cba"
    assert (link._state.num_message_ins(), link._state.num_message_res(), len(link._state.object_store)) == (0, 0, 0)
