from dataclasses import dataclass, replace

import numpy as np
import pytest
from scipy import stats

from rtfed.federation.task import Fitted
from rtfed.privacy.accounting import gaussian_mu
from rtfed.privacy.budget import allocate_budget
from rtfed.privacy.randomness import Keystream
from rtfed.privacy.release import HELD_OUT, Part, Release
from rtfed.schema.scores import Metric, Score
from rtfed.schema.study import Study
from rtfed.wire.messages import Packet
from rtfed_client.gate import Gate, noisy_sum
from rtfed_sim.audit import audit
from rtfed_sim.audit.audit import guessing_auc
from rtfed_sim.audit.trials import Finding, audit_part, epsilon_at_least


@dataclass
class Row:
    values: np.ndarray


SUM = Release(name="sum", summary="", function=lambda row, _: row.values, size=20, clip=1.0, calls=3, share=1)
ROWS = [Row(values) for values in np.random.default_rng(0).normal(0, 0.1, (4, 20))]


def half_the_noise(allowance, *rest):
    return noisy_sum(replace(allowance, noise_sd=allowance.noise_sd / 2), *rest)


def no_clipping(allowance, *rest):
    return noisy_sum(replace(allowance, bound=1e9), *rest)


def count_among_the_numbers(allowance, patients, *rest):
    return np.append(noisy_sum(allowance, patients, *rest)[:-1], len(patients) / 1000)


class CountInTheHeader(Gate):
    def answer(self, packet):
        reply = super().answer(packet)
        return Packet(reply.header.model_copy(update={"noise_sd": 1 / len(self._participants)}), reply.payload)


def bound_for(gate):
    budget = allocate_budget([SUM], epsilon=4, delta=1e-5)
    noise = Keystream(bytes(range(32)))
    return audit_part(
        Study(task="kbp"), budget, Part.TRAINING, ROWS, trials=200, gate=gate, noise=noise
    ).epsilon_at_least


def test_the_real_gate_keeps_its_promise_against_a_test_that_has_power():
    assert 1 < bound_for(Gate) < 4


@pytest.mark.parametrize("broken", [half_the_noise, no_clipping, count_among_the_numbers])
def test_a_gate_broken_on_purpose_is_caught(broken, monkeypatch):
    monkeypatch.setattr("rtfed_client.gate.noisy_sum", broken)
    assert bound_for(Gate) > 4


def test_a_gate_that_hides_the_count_in_its_header_is_caught():
    assert bound_for(CountInTheHeader) > 4


def test_the_bound_nears_the_true_epsilon_from_below_as_trials_grow():
    right = stats.norm.cdf(gaussian_mu(epsilon=4, delta=1e-5) / 2)
    bounds = [epsilon_at_least(round(n * right), round(n * (1 - right)), n, delta=1e-5) for n in (200, 10**4, 10**7)]
    assert bounds == sorted(bounds)
    assert 3.95 < bounds[-1] < 4


def test_membership_is_guessed_from_a_model_that_remembers_and_not_from_one_that_does_not():
    class Nearest:
        def metric(self, settings):
            return Metric("distance", "", "", False, "")

        def score_briefly(self, model, held_out, settings):
            distance = replace(SUM, function=lambda x, known: np.abs(known - x).min(), size=1, parameters=100)
            return {"distance": Score(held_out.sum(replace(distance, parts=HELD_OUT), model).value[0])}

    members, others, reference, strangers = np.random.default_rng(0).normal(size=(4, 100))
    assert guessing_auc(Nearest(), Fitted(members, None), members, others, reference).value == 1
    blind = guessing_auc(Nearest(), Fitted(strangers, None), members, others, reference)
    assert blind.low < 0.5 < blind.high


def test_the_command_exits_1_when_the_bound_passes_the_promise(rtfed, monkeypatch):
    leak = audit.Audit(4.0, [Finding(Part.TRAINING, 200, 200, 0, 24.0)], {})
    monkeypatch.setattr(audit, "run_audit", lambda *_, **__: leak)
    result = rtfed("audit", "kbp")
    assert result.status == 1
    assert "leaks more" in result.err


def test_an_audit_of_survival_finds_no_breach_and_scores_both_models(rtfed):
    result = rtfed("audit", "survival", "--trials", 30, "--patients", 100)
    assert result.status == 0, result.err
    assert result.out.count("(95%: ") == 2
