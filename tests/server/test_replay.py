from types import SimpleNamespace

import numpy as np
import pytest

from rtfed.wire.messages import Packet, Request
from rtfed_server.journal import Asked
from rtfed_server.remaking import _OldRounds
from rtfed_server.replay import Diverged, Replay


def request(number, *parameters):
    return Packet(Request(study="0" * 64, round=number, release="sum"), np.array(parameters, "<f8").tobytes())


def after_a_choice(*first_run, kind=_OldRounds):
    """The replay of a journal of format 1, which has only each request's hash."""
    asked = {packet.header.round: Asked(packet.digest, "sum", None, None) for packet in first_run}
    terms = SimpleNamespace(study=SimpleNamespace(private=True))
    replay = kind(SimpleNamespace(asked=asked.get, terms=terms, rows=lambda query: ()))
    replay.settle(np.ones(1), True)
    return replay


def test_a_choice_that_a_later_request_has_borne_out_does_not_stop_an_old_journal():
    replay = after_a_choice(request(1, 0.5), request(2, 0.25))
    replay.recall(request(1, 0.5))
    assert replay.recall(request(2, 0.25 + 1e-16))[0].digest == request(2, 0.25).digest


def test_an_old_journal_of_a_task_that_now_trains_otherwise_is_not_taken_for_rounding():
    replay = after_a_choice(request(1, 0.5), request(2, 0.25), kind=Replay)
    replay.recall(request(1, 0.5))
    with pytest.raises(Diverged, match="in another way"):
        replay.recall(request(2, 0.125))


def test_a_request_without_parameters_bears_out_no_choice():
    replay = after_a_choice(request(1), request(2, 0.25))
    replay.recall(request(1))
    with pytest.raises(Diverged, match="the choices behind them"):
        replay.recall(request(2, -0.25))
