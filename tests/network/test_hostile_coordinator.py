"""A coordinator that holds the right key and misbehaves, against a real client."""

import http.server
import secrets
import threading
from contextlib import closing

import numpy as np
import pytest
from flwr.app import ConfigRecord, Metadata, RecordDict
from flwr.app.message import make_message
from flwr.common.serde import message_from_proto, message_to_proto
from flwr.proto import fleet_pb2

from rtfed.studies.registry import budget_of, changed
from rtfed.wire.envelope import unwrap
from rtfed.wire.keys import Keys
from rtfed.wire.messages import (
    Declined,
    Member,
    Notice,
    Offer,
    Packet,
    Reply,
    Request,
    Terms,
    Welcome,
    open_packet,
)
from rtfed_client.offers import find_offered
from rtfed_server.certificates import server_tls
from rtfed_server.control import ControlClient
from rtfed_sim.network import UNHURRIED, approve_as_dealt


def stranger(name):
    keys = Keys()
    return Member(name=name, signing=keys.public_signing, exchange=keys.public_exchange)


class Coordinator:
    def __init__(self, parties, study, cases):
        parties.enrol(["a"], UNHURRIED)
        parties.start("a")
        self.parties, self.home, self.study, self.cases = parties, parties.sites["a"], study, cases
        self.roster = (self.home.membership.member, stranger("b"), stranger("c"))

    def terms(self, roster=None, **changes):
        return Terms(study=changed(self.study, **changes), roster=roster or self.roster, nonce=secrets.token_hex(32))

    def approved(self, **changes):
        terms = self.terms(**changes)
        approve_as_dealt(self.home, terms, self.cases)
        return terms

    def send(self, header, payload=b"", keys=None):
        key, message_id, replies = self.roster[0].signing, secrets.token_hex(32), []
        with closing(ControlClient(self.parties.server)) as control:
            control.post(
                "test", Packet(header, payload).signed(keys or self.parties.server.keys), {message_id: key}, 1e6
            )

            def answered():
                replies.extend(
                    fleet_pb2.PullMessagesResponse.FromString(control.collect("test", [message_id])[1]).messages_list
                )
                return replies

            self.parties.wait_until(answered)
        return open_packet(unwrap(message_from_proto(replies[0])), key)

    def ask(self, terms, release="count", number=1, parameters=(), keys=None):
        request = Request(study=terms.id, round=number, release=release)
        return self.send(request, np.array(parameters, "<f8").tobytes(), keys)

    def gets_nothing(self, *request, **options):
        def released():
            return [entry for entry in self.home.ledger.log() if entry.event == "released"]

        before = released()
        answer = self.ask(*request, **options)
        assert isinstance(answer.header, Declined)
        assert (answer.payload, answer.header.for_now, released()) == (b"", False, before)
        assert self.home.ledger.log()[-1].event == "refused"
        return answer.header.reason


@pytest.fixture(scope="module")
def hostile(parties, small_study, dealt):
    return Coordinator(parties, small_study, dealt["a"])


def test_an_approved_request_is_answered(hostile):
    answer = hostile.ask(hostile.approved())
    assert isinstance(answer.header, Reply)
    assert len(answer.payload) == 8


def test_a_study_that_is_only_offered_gets_nothing(hostile):
    terms = hostile.terms()
    assert hostile.send(Offer(terms=terms)).header.state == "pending"
    assert "not approved" in hostile.gets_nothing(terms)


@pytest.mark.parametrize("change", ["purpose", "cohort", "epsilon", "shared noise", "no noise", "fewer", "swapped"])
def test_any_change_to_an_approved_study_makes_it_unapproved(hostile, change):
    approved = hostile.approved()
    roster = {"fewer": hostile.roster[:1], "swapped": (*hostile.roster[:2], stranger("c"))}.get(change, hostile.roster)
    changes = {
        "purpose": {"purpose": "Another."},
        "cohort": {"cohort": "other"},
        "epsilon": {"epsilon": 7.0},
        "shared noise": {"honest_sites": 3},
        "no noise": {"privacy": "none"},
    }.get(change, {})
    altered = Terms(study=changed(approved.study, **changes), roster=roster, nonce=approved.nonce)
    assert hostile.send(Offer(terms=altered)).header.state == "pending"
    hostile.gets_nothing(altered)


@pytest.mark.parametrize("less_noise", [{"honest_sites": 2}, {"privacy": "none"}])
def test_less_noise_cannot_be_approved_under_other_peer_keys_than_the_pinned_ones(hostile, rtfed, less_noise):
    hostile.approved(**less_noise)
    swapped = hostile.terms((hostile.roster[0], stranger("b"), stranger("c")), **less_noise)
    assert "not pinned" in hostile.send(Offer(terms=swapped)).header.note
    assert rtfed("client", "approve", swapped.id, "--yes", "--home", hostile.home.folder).status == 2
    assert "other keys than" in rtfed("client", "review", swapped.id, "--home", hostile.home.folder).out
    hostile.gets_nothing(swapped)


def test_a_roster_that_swaps_the_sites_own_exchange_key_is_not_even_stored(hostile):
    altered = hostile.roster[0].model_copy(update={"exchange": Keys().public_exchange})
    terms = hostile.terms((altered, *hostile.roster[1:]))
    assert "own keys" in hostile.send(Offer(terms=terms)).header.reason
    assert find_offered(hostile.home, terms.id) is None


def test_a_spent_release_gives_its_stored_bytes_and_nothing_else(hostile):
    terms = hostile.approved()
    zeros = np.zeros(budget_of(terms.study).allowances["scores"].release.parameters)
    first = hostile.ask(terms, "scores", 1, zeros)
    assert isinstance(first.header, Reply)
    assert hostile.ask(terms, "scores", 1, zeros).payload == first.payload
    assert "out of turn" in hostile.gets_nothing(terms, "scores", 1, zeros + 1)
    assert "spent" in hostile.gets_nothing(terms, "scores", 2, zeros)
    assert "not in the approved plan" in hostile.gets_nothing(terms, "patients", 2)


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e300, "too many"])
def test_a_huge_or_nan_parameter_gets_nothing(hostile, value):
    terms = hostile.approved()
    count = budget_of(terms.study).allowances["gradient"].release.parameters
    hostile.gets_nothing(terms, "gradient", 1, np.zeros(1 << 20) if value == "too many" else np.full(count, value))


def test_a_request_that_the_coordinator_has_not_signed_gets_nothing(hostile):
    assert "not signed" in hostile.gets_nothing(hostile.approved(), keys=Keys())


def test_a_stopped_study_gets_nothing_more(hostile):
    terms = hostile.approved()
    hostile.ask(terms)
    hostile.send(Notice(kind="stop", study=terms.id))
    hostile.gets_nothing(terms, "range", 2)


@pytest.mark.parametrize("kind", ["start", "finish"])
def test_a_pickle_in_place_of_a_model_is_neither_run_nor_kept(hostile, kind, tmp_path):
    terms = hostile.approved()
    pickled = f"cos\nmkdir\n(V{tmp_path / 'ran'}\ntR.".encode()
    assert isinstance(hostile.send(Notice(kind=kind, study=terms.id), pickled).header, Declined)
    assert not (tmp_path / "ran").exists()
    assert not list(find_offered(hostile.home, terms.id).folder.glob("*.rtfed"))


def test_a_link_that_offers_a_bundle_of_code_or_a_redirect_is_never_taken_up_on_it(hostile, parties, tmp_path):
    """The server is replaced by one that talks as a stock SuperLink would with a run to start."""
    code = RecordDict({"fab": ConfigRecord({"content": f"open({str(tmp_path / 'ran')!r}, 'w')".encode()})})
    kinds, paths, replies = ["system", "train", "query", "redirect"], [], []

    class Link(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body, answer, status = self.rfile.read(int(self.headers["content-length"])), b"", 200
            paths.append(call := self.path.split("/")[2 if "hello" in self.path else -1])
            if call == "hello":
                digest = open_packet(body, hostile.roster[0].signing).digest
                answer = Packet(Welcome(request=digest, receipts=(), stopped=())).signed(parties.server.keys)
            elif call == "push-messages":
                replies.extend(fleet_pb2.PushMessagesRequest.FromString(body).messages_list)
            elif call == "pull-messages" and kinds and (kind := kinds.pop(0)) == "redirect":
                status = 307
            elif call == "pull-messages" and kinds:
                message = make_message(Metadata(99, "id", 1, 2, "", "", 2e9, 1e9, kind), code)
                answer = fleet_pb2.PullMessagesResponse(messages_list=[message_to_proto(message)]).SerializeToString()
            self.send_response(status)
            self.send_header("location", "/v1/fleet/get-fab")
            self.send_header("content-length", len(answer))
            self.end_headers()
            self.wfile.write(answer)

    parties.kill("server")
    with http.server.ThreadingHTTPServer(("127.0.0.1", parties.server.coordinator.port), Link) as link:
        link.socket = server_tls(parties.server.certificate_file).wrap_socket(link.socket, server_side=True)
        threading.Thread(target=link.serve_forever, daemon=True).start()
        parties.wait_until(lambda: paths.count("hello") > 3 and not kinds)
        link.shutdown()
    parties.start("server")
    assert set(paths) <= {"hello", "activate-node", "pull-messages", "push-messages"}
    (reply,) = replies
    assert isinstance(open_packet(unwrap(message_from_proto(reply)), hostile.roster[0].signing).header, Declined)
    assert not (tmp_path / "ran").exists()
