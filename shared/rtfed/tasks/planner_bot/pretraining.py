"""Learns the shipped policy on phantoms of every body region: `python -m rtfed.tasks.planner_bot.pretraining`."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.files import write_whole
from rtfed.phantoms.lifelike.contouring import contoured
from rtfed.planning.protocol import load_protocol
from rtfed.planning.request import request_for
from rtfed.schema import tensors
from rtfed.schema.body_region import load_region
from rtfed.schema.patient import Unusable
from rtfed.tasks.planner_bot.methods.case import Kind, case_of
from rtfed.tasks.planner_bot.methods.desk import Change, Desk
from rtfed.tasks.planner_bot.methods.episodes import Episode, Planner, hand_rule, play
from rtfed.tasks.planner_bot.methods.policy import MET, MISSED, NARROW, SIGNS, WEIGHTS, WIDE, exploring, greedy
from rtfed.tasks.planner_bot.methods.sarsa import DISCOUNT, SHIPPED_FILE, Start, Steps
from rtfed.tasks.planner_bot.settings import Practice

_REGIONS = "pancreas", "head-neck", "prostate", "pancreas", "head-neck", "lung", "breast", "brain"
_SEED = 2021
"""No simulation uses these phantoms by default."""
_CHANCES = 0.7, 0.5, 0.4
"""Of exploring, in each generation."""
_PHANTOMS, _PROTOCOLS = 12, 4
"""Of each generation, and of each phantom."""
_STRICTER_SHARE, _STRICTER = 0.4, (0.4, 0.9)
"""The share of the organs' limits that is lowered, and to what share of the template's dose."""
_OF_ANY_CHANGE, _OF_TIGHTENING = {MET: -0.3, MISSED: -0.1}, {MISSED: 0.15, NARROW: 0.5, WIDE: -0.15}
"""The prior's mean weights, in points."""
_OWN_VARIANCE, _SHARED_VARIANCE = 0.001, 0.003
"""Of a weight, over the variance of a step's reward."""


def episodes_of(number: int, planner: Planner, rng: np.random.Generator) -> Iterator[Episode]:
    """Most phantoms meet their region's example protocol at once, so the bot practises on stricter ones."""
    region = load_region(name := _REGIONS[number % len(_REGIONS)])
    case, _ = case_of(request_for(contoured(region, _SEED, number).patient, load_protocol(name), region).brief)
    desk = Desk(case)
    first, limits_gy = desk.begin(), np.array([one.bound.dose_gy for one in case.criteria])
    reached_gy = limits_gy + desk.gaps() * case.highest_gy / 100
    of_organs = np.array([one.bound.structure in case.organs and one.sign > 0 for one in case.criteria])
    for _ in range(_PROTOCOLS):
        lowered = of_organs & (reached_gy > case.highest_gy / 5) & (rng.random(len(limits_gy)) < _STRICTER_SHARE)
        stricter_gy = np.minimum(reached_gy * rng.uniform(*_STRICTER, len(limits_gy)), limits_gy)
        strict = desk.with_limits(np.where(lowered, stricter_gy, limits_gy).tolist())
        strict.problem.restart(first)
        yield play(strict, strict.run_template(), planner, Practice().terms, in_full=False)


def fitted(episodes: Sequence[Episode]) -> Start:
    """SARSA's fixed point, by least squares under a prior."""
    steps, (mean, precision) = Steps.of(episodes), _prior()
    taken = steps.taken.astype(float)
    products = taken.T @ (taken - DISCOUNT * steps.following)
    weights = np.linalg.solve(products + precision, taken.T @ steps.rewards + precision @ mean)
    values, vectors = np.linalg.eigh((taken.T @ taken + precision) / len(taken))
    return Start(weights, (vectors / np.sqrt(values)) @ vectors.T)


def _prior() -> tuple[FloatArray, FloatArray]:
    """Its mean acts much as the hand rule does: narrow misses first. The kinds of goal share most of each weight."""
    changes = np.zeros((len(Change), len(Kind), len(SIGNS)))
    changes[..., list(_OF_ANY_CHANGE)] = list(_OF_ANY_CHANGE.values())
    changes[Change.TIGHTEN][:, list(_OF_TIGHTENING)] = list(_OF_TIGHTENING.values())
    places, covariance = WEIGHTS.unpack(np.arange(WEIGHTS.size, dtype=float)), _OWN_VARIANCE * np.eye(WEIGHTS.size)
    for by_kind in (places.misses, *places.changes):
        for tied in by_kind.T.astype(int):
            covariance[np.ix_(tied, tied)] += _SHARED_VARIANCE
    for place in np.append(places.constant, places.risks).astype(int):
        covariance[place, place] += _SHARED_VARIANCE
    return WEIGHTS.pack(constant=0, risks=0, misses=0, changes=changes), np.linalg.inv(covariance)


def practised(phantoms: int = _PHANTOMS) -> list[Episode]:
    """The first generation explores around the hand rule, and each later one around the policy so far."""
    rng, episodes = np.random.default_rng(_SEED), list[Episode]()
    for generation, chance in enumerate(_CHANCES):
        planner = exploring(greedy(fitted(episodes).weights) if episodes else hand_rule, chance, rng)
        for number in range(generation * phantoms, (generation + 1) * phantoms):
            with suppress(Unusable):  # A breast boost has no goals.
                episodes += episodes_of(number + 1, planner, rng)
    return episodes


if __name__ == "__main__":
    write_whole(SHIPPED_FILE, tensors.to_bytes(fitted(practised()), ""))
