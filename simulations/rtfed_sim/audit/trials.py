"""Runs the real gate many times, with a planted patient and without, and guesses which from its replies alone.

The guesser knows every record, and is the only other party, so no mask and no peer's noise hides the site.
"""

import itertools
import math
import secrets
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from scipy.special import betaincinv, ndtri

from rtfed.arrays import BoolArray, FloatArray
from rtfed.events import progress
from rtfed.privacy.accounting import gaussian_epsilon
from rtfed.privacy.budget import Allowance, PrivacyBudget
from rtfed.privacy.randomness import Keystream
from rtfed.privacy.release import AnyPart, Release, clipped_sum
from rtfed.schema.study import Study
from rtfed.wire.keys import Keys
from rtfed.wire.messages import Member, Packet, Reply, Request, Terms
from rtfed_client.gate import Gate
from rtfed_client.ledger import Ledger
from rtfed_client.patients import Participant
from rtfed_sim.consortium import ANYTHING_GOES

CONFIDENCE = 0.99
_PRACTICE_RUNS = 12
_FAR_PAST_THE_CLIP = 100


@dataclass(frozen=True)
class Finding:
    part: AnyPart
    trials: int
    found: int
    """Of the trials with the planted patient, those guessed right."""
    false_alarms: int
    """Of as many without, those guessed wrong."""
    epsilon_at_least: float


class _Silent(Keystream):
    """Shows what the planted patient changes, which a guesser who has their record can work out."""

    def add_noise(self, values: FloatArray, sd: float) -> FloatArray:
        return values

    def chances(self, count: int, chance: float) -> BoolArray:
        return np.ones(count, bool)


@dataclass(frozen=True)
class _Site:
    study: Study
    budget: PrivacyBudget
    part: AnyPart
    parameters: Mapping[str, FloatArray]
    """For each release that the part's patients are in."""
    gate: Callable[..., Gate]

    def replies(self, patients: Sequence[Any], noise: Keystream | None, *, once: bool = False) -> list[FloatArray]:
        """For each release, the mean of its replies over a whole study with a fresh ledger."""
        keys = Keys()
        roster = (Member(name="audited", signing=keys.public_signing, exchange=keys.public_exchange),)
        terms = Terms(study=self.study, roster=roster, nonce=secrets.token_hex(32))
        participants = [Participant(str(number), self.part, features) for number, features in enumerate(patients)]
        means, rounds = [], itertools.count(1)
        with closing(Ledger.create(None)) as ledger:
            ledger.reserve(terms, self.budget, participants, ANYTHING_GOES)
            gate = self.gate(terms, self.budget, participants, ledger=ledger, keys=keys, noise=noise)
            for name, parameters in self.parameters.items():
                release = self.budget.allowances[name].release
                calls = 1 if once else release.calls
                requests = (Request(study=terms.id, round=next(rounds), release=name) for _ in range(calls))
                replies = (gate.answer(Packet(request, parameters.tobytes())) for request in requests)
                means.append(np.asarray(sum(_numbers(reply, release) for reply in replies)) / calls)
        return means


def audit_part(
    study: Study,
    budget: PrivacyBudget,
    part: AnyPart,
    patients: Sequence[Any],
    *,
    trials: int,
    gate: Callable[..., Gate] = Gate,
    noise: Keystream | None = None,
) -> Finding | None:
    """None if the plan never touches the part. The first patient stays at the site; a canary is made of the others."""
    allowances = [item for item in budget.allowances.values() if part in item.release.parts]
    if not allowances:
        return None
    rng = np.random.default_rng(0)
    parameters = {item.release.name: rng.normal(0, 0.1, item.release.parameters) for item in allowances}
    site = _Site(study.model_copy(update={"honest_sites": 1}), budget, part, parameters, gate)
    without = patients[:1]
    with_canary = [*without, _loudest(patients[1:], allowances, parameters)]

    # The test is fixed on practice runs, so that the counted runs are independent trials of it.
    quiet = [site.replies(cohort, _Silent(bytes(32)), once=True) for cohort in (without, with_canary)]
    practice = [[site.replies(cohort, noise) for _ in range(_PRACTICE_RUNS)] for cohort in (without, with_canary)]
    weights = [
        allowances[index].release.sampling
        * (quiet[1][index] - quiet[0][index])
        / _variances(np.array([[run[index] for run in runs] for runs in practice]))
        for index in range(len(allowances))
    ]

    def evidence(run: Sequence[FloatArray]) -> float:
        return float(sum(weight @ mean for weight, mean in zip(weights, run, strict=True)))

    threshold = float(np.mean([evidence(run) for runs in practice for run in runs]))
    false_alarms = found = 0
    for _ in progress(range(trials), f"Trials on the {part} part", trials):
        false_alarms += evidence(site.replies(without, noise)) > threshold
        found += evidence(site.replies(with_canary, noise)) > threshold
    return Finding(part, trials, found, false_alarms, epsilon_at_least(found, false_alarms, trials, delta=budget.delta))


def extreme_versions(features: Any) -> Iterator[Any]:
    """The patient with each array in turn, and then with all, made absurd."""
    arrays = {field.name: np.asarray(getattr(features, field.name)) for field in fields(features)}
    floats = {name: array for name, array in arrays.items() if array.dtype.kind == "f"}
    with np.errstate(all="ignore"):
        yield from (replace(features, **{name: array * 1e4 + 1e3}) for name, array in floats.items())
        for factor in (-50, 1e18, np.inf, np.nan):
            yield replace(features, **{name: (array + 1) * factor for name, array in floats.items()})
    yield replace(features, **{name: np.zeros(0) for name in arrays})


def _loudest(patients: Sequence[Any], allowances: Sequence[Allowance], parameters: Mapping[str, FloatArray]) -> Any:
    """Of the patients and their extreme versions, the one who fills most of the plan's clips and overshoots most."""

    def loudness(features: Any) -> float:
        total = 0.0
        for item in allowances:
            release = item.release
            value = clipped_sum(release, [features], parameters[release.name], bound=_FAR_PAST_THE_CLIP * item.bound)
            clips = float(np.linalg.norm(value)) / item.bound
            total += release.share * (min(clips, 1) ** 2 + 0.1 * clips / _FAR_PAST_THE_CLIP)
        return total

    return max((version for patient in patients for version in (patient, *extreme_versions(patient))), key=loudness)


def epsilon_at_least(found: int, false_alarms: int, trials: int, *, delta: float) -> float:
    """The least epsilon of any Gaussian mechanism that lets a test do so well, from Clopper-Pearson bounds."""

    def highest_rate(errors: int) -> float:
        return 1.0 if errors == trials else float(betaincinv(errors + 1, trials - errors, (1 + CONFIDENCE) / 2))

    mu = -float(ndtri(highest_rate(false_alarms)) + ndtri(highest_rate(trials - found)))
    return gaussian_epsilon(mu=mu, delta=delta) if 0 < mu < math.inf else 0.0


def _numbers(reply: Packet[Reply], release: Release[Any]) -> FloatArray:
    """The reply's numbers, and a checksum of all else in it, which should be the same whoever the patients are."""
    planned, rest = reply.payload[: 8 * release.size], reply.payload[8 * release.size :]
    checksum = zlib.crc32(reply.header.model_dump_json(exclude={"request"}).encode() + rest)
    return np.append(np.frombuffer(planned, "<i8").astype(np.float64), checksum)


def _variances(runs: FloatArray) -> FloatArray:
    """From (cohort, run, number). One estimate serves all, except for a number that has hardly any noise."""
    variances = runs.var(axis=1, ddof=1).mean(axis=0)
    common = variances[:-1].mean()
    return np.asarray(np.where(variances < 0.05 * common, variances, common).clip(min=1e-3))
