import secrets
import sqlite3
from dataclasses import dataclass, replace

import numpy as np
import pytest
from scipy import stats

from rtfed.errors import Refusal
from rtfed.privacy.budget import allocate_budget, fixed_point_step
from rtfed.privacy.masking import total_of
from rtfed.privacy.release import HELD_OUT, Part, Release
from rtfed.schema.study import Study
from rtfed.wire.keys import Keys
from rtfed.wire.messages import Member, Packet, Request, Terms
from rtfed_client.gate import Gate
from rtfed_client.ledger import Ledger, LedgerError
from rtfed_client.patients import Participant
from rtfed_client.policy import Policy

SIZE = 40_000
POLICY = Policy(allow_no_noise=True)


def spread(value, parameters):
    return np.full(SIZE, float(value) * parameters[0])


RELEASES = {
    "sum": Release(name="sum", summary="", function=spread, size=SIZE, parameters=1, clip=3.0, calls=2, share=1),
    "held": Release(
        name="held", summary="", function=spread, size=SIZE, parameters=1, clip=3.0, share=1, parts=HELD_OUT
    ),
}


@dataclass
class Site:
    gate: Gate
    ledger: Ledger
    terms: Terms
    reopen: object

    def ask(self, round, release="sum", parameters=(1.0,), study=None):
        request = Request(study=study or self.terms.id, round=round, release=release)
        return self.gate.answer(Packet(request, np.array(parameters, "<f8").tobytes()))


def sites(*cohorts, private=True, path=None):
    keys = [Keys() for _ in cohorts]
    roster = [Member(name=f"s{n}", signing=k.public_signing, exchange=k.public_exchange) for n, k in enumerate(keys)]
    study = Study(task="kbp", privacy="private" if private else "none")
    terms = Terms(study=study, roster=roster, nonce=secrets.token_hex(32))
    budget = allocate_budget(list(RELEASES.values()), epsilon=4 if private else None, delta=1e-5)
    made = []
    for site_keys, cohort in zip(keys, cohorts, strict=True):
        patients = [Participant(f"patient{n}", Part.TRAINING, value) for n, value in enumerate(cohort)]
        ledger = Ledger.create(path)
        ledger.reserve(terms, budget, patients, POLICY)

        def reopen(budget=budget, extra=(), site_keys=site_keys, ledger=ledger, patients=patients):
            return Gate(
                terms, budget, [*patients, *extra], ledger=Ledger.open(path) if path else ledger, keys=site_keys
            )

        made.append(Site(reopen(), ledger, terms, reopen))
    return made


def words(reply):
    return np.frombuffer(reply.payload, "<u8")


def total(*replies, private=True):
    return total_of(map(words, replies), fixed_point_step(RELEASES["sum"], private=private))


def test_the_noise_that_leaves_the_gate_is_gaussian_with_the_planned_variance():
    (site,) = sites([0.001, 0.002])
    first, second = (total(site.ask(round)) - 0.003 for round in (1, 2))
    planned_sd = 3.0 * np.sqrt(2) * 1.08116  # The clip, two calls, and the noise that epsilon 4 needs.
    assert first.std() == pytest.approx(planned_sd, rel=0.025)
    assert stats.kstest(first / planned_sd, "norm").pvalue > 1e-8
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.035


def test_each_site_adds_its_own_noise():
    replies = [site.ask(1) for site in sites([], [], [], [])]
    assert total(*replies).std() == pytest.approx(2 * replies[0].header.noise_sd, rel=0.025)


def test_an_extreme_patient_is_clipped_at_the_gate():
    (site,) = sites([1e9] * 1000)
    assert total(site.ask(1)).mean() == pytest.approx(1000 * 3.0 / np.sqrt(SIZE), abs=0.2)


def test_a_patient_who_fails_or_is_not_finite_contributes_zero():
    (site,) = sites([2.0, "not a number", np.nan, np.inf], private=False)
    np.testing.assert_allclose(total(site.ask(1), private=False), 2.0, atol=1e-8)


def test_one_sites_masked_reply_looks_uniform_and_the_masks_cancel():
    replies = [site.ask(1) for site in sites([1.0], [2.0], [-4.5], private=False)]
    for reply in replies:
        by_byte = np.frombuffer(reply.payload, np.uint8).reshape(-1, 8).T
        assert min(stats.chisquare(np.bincount(column, minlength=256)).pvalue for column in by_byte) > 1e-9
    assert abs(total(*replies[:2], private=False)).mean() > 1e8
    np.testing.assert_allclose(total(*replies, private=False), -1.5, atol=1e-7)


def test_masks_do_not_cancel_when_sites_were_sent_different_requests():
    first, other = sites([1.0], [1.0], private=False)
    assert abs(total(first.ask(1), other.ask(1, parameters=[0.0]), private=False)).mean() > 1e8


@pytest.mark.parametrize(
    ("request_", "reason"),
    [
        ({"round": 1, "release": "rows"}, "not in the approved plan"),
        ({"round": 1, "study": "0" * 64}, "not approved"),
        ({"round": 2}, "out of turn"),
        ({"round": 1, "parameters": [1, 2]}, "takes 1 parameters"),
        ({"round": 1, "parameters": [np.nan]}, "not a number"),
        ({"round": 1, "parameters": [1e300]}, "too large"),
    ],
)
def test_a_request_outside_the_plan_is_refused_and_logged(request_, reason):
    (site,) = sites([1.0])
    with pytest.raises(Refusal, match=reason):
        site.ask(**request_)
    assert [entry.event for entry in site.ledger.log()] == ["approved", "refused"]


def test_a_release_is_answered_no_more_often_than_planned():
    (site,) = sites([1.0])
    site.ask(1)
    site.ask(2)
    with pytest.raises(Refusal, match="spent"):
        site.ask(3)


def test_after_a_restart_the_same_request_gets_the_same_bytes_and_a_changed_one_nothing(tmp_path):
    (site,) = sites([1.0], path=tmp_path / "ledger")
    first = site.ask(1)
    restarted = replace(site, gate=site.reopen())
    assert restarted.ask(1).payload == first.payload
    with pytest.raises(Refusal, match="out of turn"):
        restarted.ask(1, parameters=[2.0])
    assert site.ledger.calls(site.terms.id) == {"sum": 1}


def test_nothing_is_sent_that_the_ledger_could_not_store(tmp_path):
    (site,) = sites([1.0], path=tmp_path / "ledger")
    with sqlite3.connect(tmp_path / "ledger") as database:
        database.execute("CREATE TRIGGER full BEFORE INSERT ON log BEGIN SELECT raise(ABORT, 'disk full'); END")
    with pytest.raises(LedgerError):
        site.ask(1)
    assert site.ledger.calls(site.terms.id) == {}


def test_only_charged_patients_of_the_releases_part_who_are_not_excluded_count():
    (site,) = sites([1.0, 10.0], private=False)
    site.gate = site.reopen(extra=[Participant("never charged", Part.TRAINING, 20.0)])
    assert total(site.ask(1), private=False)[0] == pytest.approx(11)
    assert total(site.ask(2, "held"), private=False)[0] == 0
    site.ledger.exclude("patient1")
    assert total(site.ask(3), private=False)[0] == pytest.approx(1)


def test_a_plan_with_less_noise_than_was_approved_opens_no_gate():
    (site,) = sites([1.0])
    with pytest.raises(Refusal, match="not approved"):
        site.reopen(budget=allocate_budget(list(RELEASES.values()), epsilon=8, delta=1e-5))
