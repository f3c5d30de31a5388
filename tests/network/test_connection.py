"""Who gets through the public port, and what a site is told when it does not."""

import itertools
import json
import socket
import ssl
import threading
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta

import httpx
import pytest
from flwr.supernode import node_auth_http_interceptor

from rtfed.schema.stored import read_stored
from rtfed_client import connection
from rtfed_client.connection import Connection, Unreachable
from rtfed_client.home import Route, SiteHome
from rtfed_client.node import Node
from rtfed_server.home import ControlAddress
from rtfed_sim.network import UNHURRIED
from rtfed_sim.network_parties import free_port

NUMBERS = itertools.count()


@pytest.fixture
def site(parties):
    parties.enrol([name := f"site-{next(NUMBERS)}"], UNHURRIED)
    return parties.sites[name]


@pytest.fixture
def invitation(parties, tmp_path):
    parties.enrol([], UNHURRIED)
    parties.server.invite(f"site-{next(NUMBERS)}", 1, tmp_path / "invitation.json")
    return tmp_path / "invitation.json"


@pytest.fixture
def cause(rtfed):
    def diagnosed(home):
        done = rtfed("client", "doctor", "--json", "--home", home.folder)
        (check,) = [check for check in json.loads(done.out) if check["id"] == "connection"]
        assert done.status == (0 if check["ok"] else 1)
        return check["cause"]

    return diagnosed


@pytest.fixture
def caller(parties, site):
    coordinator = parties.server.coordinator
    with httpx.Client(base_url=f"https://{coordinator.address}", verify=coordinator.tls(), trust_env=False) as client:
        yield client


def moved(site, **changes):
    file = site.folder / "site.json"
    content = json.loads(file.read_text())
    content["joined"]["coordinator"] |= changes
    file.write_text(json.dumps(content))
    return site


def test_an_invitation_works_once(invitation, rtfed, tmp_path):
    assert rtfed("client", "join", invitation, "--home", tmp_path / "first").status == 0
    second = rtfed("client", "join", invitation, "--home", tmp_path / "second")
    assert (second.status, "is used" in second.err) == (1, True)
    assert not SiteHome(tmp_path / "second").has_joined


def test_a_site_that_never_got_the_answer_can_join_again(invitation, rtfed, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(SiteHome, "finish_joining", lambda home: 1 / 0)
        rtfed("client", "join", invitation, "--home", tmp_path / "home")
    assert rtfed("client", "join", invitation, "--home", tmp_path / "home").status == 0


def test_the_server_refuses_an_expired_invitation_whatever_the_file_says(parties, site, rtfed, tmp_path):
    file = tmp_path / "late.json"
    parties.server.invite("late", 0, file)
    assert rtfed("client", "join", file, "--home", tmp_path / "home").status == 2
    file.write_text(json.dumps(json.loads(file.read_text()) | {"expires": "2999-01-01T00:00:00Z"}))
    assert "expired" in rtfed("client", "join", file, "--home", tmp_path / "home").err
    assert "late" not in [site.member.name for site in parties.server.roster.sites()]


def test_an_inspecting_proxy_can_neither_swap_a_sites_keys_nor_learn_its_invitation(invitation, proxy, rtfed, tmp_path):
    command = "client", "join", invitation, "--proxy", proxy.url, "--ca-bundle", proxy.bundle, "--home", tmp_path / "h"

    def swap(data):
        at = data.find(b'"exchange":"')
        return data if at < 0 else data[: at + 12] + b"ab" * 32 + data[at + 76 :]

    proxy.rewrite = swap
    assert rtfed(*command).status == 1
    proxy.rewrite = bytes
    assert rtfed(*command).status == 0
    assert b'"exchange"' in proxy.sent
    assert json.loads(invitation.read_text())["secret"].encode() not in proxy.sent


def test_revoking_ends_a_call_that_is_open_and_new_keys_keep_the_ledger(parties, site, rtfed, cause, tmp_path):
    name, server = site.membership.name, ("--home", parties.server.folder)
    with closing(Connection(site.membership, site.route)) as way:
        node = Node(way)
        timer = threading.Timer(0.3, rtfed, ("server", "revoke", name, *server))
        timer.start()
        with pytest.raises(Unreachable, match="revoked"):
            node.answer_next(None)
        timer.join()
    assert cause(site) == "revoked"
    assert rtfed("client", "--home", site.folder).status == 1
    site.ledger.exclude(site.pseudonyms.key("withdrawn"))
    rtfed("server", "invite", name, "--out", tmp_path / "again.json", *server)
    assert rtfed("client", "join", tmp_path / "again.json", "--home", site.folder).status == 2
    assert rtfed("client", "join", tmp_path / "again.json", "--replace", "--home", site.folder).status == 0
    anew = SiteHome.open(site.folder)
    assert cause(anew) is None
    assert anew.membership.member != site.membership.member
    assert anew.ledger.excluded() == {anew.pseudonyms.key("withdrawn")}


def test_a_renewed_certificate_is_served_without_a_restart_or_a_new_enrolment(parties, site, rtfed, cause):
    def served():
        return ssl.get_server_certificate(("127.0.0.1", parties.server.coordinator.port))

    before = served()
    assert rtfed("server", "renew", "--home", parties.server.folder).status == 0
    parties.wait_until(lambda: served() != before)
    assert cause(site) is None


def test_a_site_works_through_a_tunnel_that_https_proxy_names(site, proxy, cause, monkeypatch):
    proxy.inspects = False
    site.save_route(Route())
    monkeypatch.setenv("HTTPS_PROXY", proxy.url)
    assert cause(site) is None
    assert proxy.sent
    assert b"hello" not in proxy.sent


def test_doctor_names_the_certificate_until_an_inspecting_proxys_authority_is_saved(site, proxy, cause, rtfed):
    rtfed("client", "route", "--proxy", proxy.url, "--home", site.folder)
    assert cause(site) == "certificate"
    rtfed("client", "route", "--ca-bundle", proxy.bundle, "--home", site.folder)
    assert cause(site) is None


def test_doctor_names_a_proxy_that_refuses_or_is_down_and_hides_its_password(site, proxy, cause, rtfed):
    proxy.status = 407
    for url in (proxy.url, f"http://127.0.0.1:{free_port()}"):
        site.save_route(Route(proxy=url.replace("//", "//me:hunter2@")))
        assert cause(site) == "proxy"
        assert "hunter2" not in rtfed("client", "doctor", "--home", site.folder).out


def test_doctor_names_the_name(site, cause, monkeypatch):
    def unresolved(*_, **__):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", unresolved)
    assert cause(site) == "name"


def test_doctor_names_the_port_a_certificate_for_another_host_and_another_coordinator(site, cause):
    coordinator = site.membership.coordinator
    assert cause(moved(site, port=free_port())) == "port"
    assert cause(moved(site, port=coordinator.port, host="localhost")) == "certificate"
    assert cause(moved(site, host=coordinator.host, key=site.membership.keys.public_signing)) == "identity"


@pytest.mark.parametrize("seconds", [60, -600])
def test_doctor_names_the_clock(site, cause, monkeypatch, seconds):
    monkeypatch.setattr(node_auth_http_interceptor, "now", lambda: datetime.now(UTC) + timedelta(seconds=seconds))
    assert cause(site) == "clock"


def test_doctor_names_the_version(site, cause, monkeypatch):
    monkeypatch.setattr(connection, "release_line", lambda: "99.0")
    assert cause(site) == "version"


def test_a_site_stops_reading_an_answer_that_is_too_large(site, cause, monkeypatch):
    monkeypatch.setattr(connection, "MAX_HEADER_BYTES", 10)
    assert cause(site) == "size"


def test_a_caller_with_no_key_or_an_unknown_one_gets_nothing(caller, site):
    for call in ("activate-node", "pull-messages", "push-messages"):
        assert caller.post(f"/v1/fleet/{call}").status_code == 401
    unknown = site.membership.model_copy(update={"secret": "00" * 32})
    with closing(Connection(unknown, site.route)) as way:
        for attempt in (way.hello, lambda: Node(way)):
            with pytest.raises(Unreachable, match="does not know"):
                attempt()


def test_the_public_port_serves_nothing_else(caller):
    others = ["/v1/control/start-run", "/v1/runtime/pull-task-input", "/v1/fleet/register-node", "/v1/fleet/get-fab"]
    for path in (*others, "/post", "/online", "/docs"):
        assert caller.post(path).status_code == 404
    assert caller.get("/v1/fleet/pull-messages").status_code == 404


def test_the_loopback_port_needs_the_token_from_the_home(parties, site):
    control = read_stored(ControlAddress, parties.server.control_file)
    with httpx.Client(base_url=f"http://127.0.0.1:{control.port}", trust_env=False) as local:
        assert local.post("/online", content=b"{}\n").status_code == 401
        assert local.post("/online", content=b"{}\n", headers={"authorization": control.token}).status_code == 200
    for home in (parties.server.folder, site.folder):
        assert home.stat().st_mode & 0o077 == 0


def test_even_a_member_cannot_send_more_than_is_awaited(site):
    with closing(Connection(site.membership, site.route)) as way:
        node, statuses = Node(way), []
        way.http.event_hooks = {"response": [lambda response: statuses.append(response.status_code)]}
        oversized = type("Oversized", (), {"SerializeToString": lambda self, **_: bytes(20_000)})()
        with pytest.raises(httpx.HTTPStatusError):
            node._fleet.PushMessages(oversized)
    assert statuses == [413]


def test_a_flood_is_limited_and_does_not_shut_out_a_member(caller, site):
    with closing(Connection(site.membership, site.route)) as way:
        statuses = (caller.post("/v1/fleet/pull-messages").status_code for _ in range(1000))
        assert 429 in statuses
        Node(way)
    time.sleep(1)  # For the address to earn a few requests again.
