"""A genetic search over an RBF SVR's inputs, C, epsilon and gamma, on the AIC of its leave-one-out errors.

A whole generation is fitted and scored in the same few sums. They must be exact.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
from pydantic import Field

from rtfed.arrays import BoolArray, FloatArray
from rtfed.federation.protocol import Federation
from rtfed.federation.settling import settled
from rtfed.learners import scaling
from rtfed.learners.problem import Learner, Problem
from rtfed.privacy.release import Release
from rtfed.schema.documents import Document

_CROSSOVER, _MUTATION = 0.8, 0.3
_BITS = 4
"""For each of C, epsilon and gamma."""
_FREQUENCIES = 20
_TERMS = 1 + 2 * _FREQUENCIES
_REFITS = 3
"""Least squares first, then reweighted towards the SVR's loss."""


class Search(Document):
    generations: int = Field(15, ge=0, le=1000, strict=True)
    """0 is no search."""
    population: int = Field(24, ge=4, le=500, strict=True)


@dataclass(frozen=True, eq=False)
class Found:
    learner: Learner
    kept: BoolArray
    error: float
    """The winner's mean absolute leave-one-out error. It won by these errors, so they flatter it."""


def releases(search: Search, problem: Problem[Any]) -> list[Release[Any]]:
    return [*scaling.releases(_own(problem)), *_releases(search, _own(problem))]


def find(search: Search, learner: Learner, problem: Problem[Any], federation: Federation) -> Found:
    problem, size = _own(problem), search.population
    moments_release, errors_release = _releases(search, problem)
    scale = scaling.measure(problem, federation)
    frequencies = federation.rng.normal(size=problem.inputs * _FREQUENCIES)
    common = np.concatenate([[scale.label_mean, scale.label_spread], scale.centre, scale.spread, frequencies])

    def judged(genes: BoolArray) -> tuple[FloatArray, FloatArray]:
        penalty, tube, gamma, kept = _decoded(genes)
        public = np.concatenate([common, tube, (kept * np.sqrt(2 * gamma)[:, None]).ravel()])
        ridge = np.diag(np.append(1e-6, np.ones(_TERMS - 1))) * penalty[:, None, None]
        weights = np.zeros((size, _TERMS))
        for refit in range(_REFITS):
            earlier = np.concatenate([public, [refit], weights.ravel()])
            moments = federation.sum(moments_release, earlier).value.reshape(size, _TERMS, -1)
            inverse = np.linalg.inv(moments[..., :-1] + ridge)
            weights = settled((inverse @ moments[..., -1:])[..., 0])
        total = federation.sum(errors_release, np.concatenate([earlier, weights.ravel(), inverse.ravel()]))
        absolute, squared = total.value.reshape(2, size) / scale.patients
        return scale.patients * np.log(squared + 1e-9) + 2 * kept.sum(axis=1), absolute * scale.label_spread

    genes, error = _evolve(judged, 3 * _BITS + problem.inputs, search, federation.rng)
    penalty, tube, gamma, kept = (values[0] for values in _decoded(genes[None]))
    tuned = learner.model_copy(update={"penalty": float(penalty), "tube": float(tube), "gamma": float(gamma)})
    return Found(tuned, kept, error)


def _evolve(
    judged: Callable[[BoolArray], tuple[FloatArray, FloatArray]], length: int, search: Search, rng: np.random.Generator
) -> tuple[BoolArray, float]:
    """Tournaments, one-point crossover and mutation. The best of each generation lives on unchanged."""
    size = search.population
    genes = rng.random((size, length)) < 0.5
    genes[:, 3 * _BITS :] &= rng.random((size, length - 3 * _BITS)) < rng.uniform(0.2, 1, (size, 1))
    for _ in range(search.generations):
        aic, errors = judged(genes)
        # Rounded, so that ties fall the same way in masked sums as in pooled ones.
        aic = settled(aic.round(3), arbitrary=True)
        best, error = genes[aic.argmin()].copy(), float(errors[aic.argmin()])
        rivals = rng.integers(size, size=(2, 2, size))
        mothers, fathers = genes[np.where(aic[rivals[0]] < aic[rivals[1]], rivals[0], rivals[1])]
        cuts = np.where(rng.random(size) < _CROSSOVER, rng.integers(1, length, size), length)
        genes = np.where(np.arange(length) < cuts[:, None], mothers, fathers)
        genes ^= (rng.random((size, 1)) < _MUTATION) & (rng.random((size, length)) < 3 / length)
        genes[0] = best
    return best, error


def _decoded(genes: BoolArray) -> tuple[FloatArray, FloatArray, FloatArray, BoolArray]:
    """The penalty (C from 1/8 to 23), the tube (0 to 0.75), gamma (1/128 to 1.4) and the inputs."""
    c, tube, gamma = (genes[:, : 3 * _BITS].reshape(-1, 3, _BITS) @ 2 ** np.arange(_BITS)).T
    return 2 ** (3 - c / 2), tube / 20, 2 ** (gamma / 2 - 7), genes[:, 3 * _BITS :]


def _own(problem: Problem[Any]) -> Problem[Any]:
    return replace(problem, name=f"{problem.name}: search")


def _releases(search: Search, problem: Problem[Any]) -> tuple[Release[Any], Release[Any]]:
    count, size = problem.inputs, search.population
    ends = np.cumsum([0, 2, count, count, count * _FREQUENCIES, size, size * count, 1, size * _TERMS])
    pieces = [slice(*pair) for pair in pairwise(ends)]

    def seen(x: FloatArray, y: float, parameters: FloatArray) -> tuple[FloatArray, float, FloatArray]:
        """The patient's terms for each candidate, their label, and their weight in each candidate's fit."""
        label, centre, spread, frequencies, tube, stretch, refit, weights = (parameters[piece] for piece in pieces)
        angles = (stretch.reshape(size, -1) * ((x - centre) / spread)) @ frequencies.reshape(count, -1)
        terms = np.hstack([np.full((size, 1), math.sqrt(_FREQUENCIES)), np.cos(angles), np.sin(angles)])
        terms, target = terms / math.sqrt(_FREQUENCIES), (y - label[0]) / label[1]
        if not refit[0]:
            return terms, target, np.ones(size)
        error = np.abs((terms * weights.reshape(size, -1)).sum(axis=1) - target)
        return terms, target, np.clip((error - tube) / 0.2 + 0.5, 0, 1) / np.maximum(error, 0.1)

    def moments(x: FloatArray, y: float, parameters: FloatArray) -> FloatArray:
        terms, target, pull = seen(x, y, parameters)
        with_target = np.column_stack([terms, np.full(size, target)])
        return np.asarray((terms * pull[:, None])[:, :, None] * with_target[:, None, :])

    def errors(x: FloatArray, y: float, parameters: FloatArray) -> FloatArray:
        terms, target, pull = seen(x, y, parameters)
        weights, inverse = np.split(parameters[ends[-1] :], [size * _TERMS])
        leverage = pull * (terms * (inverse.reshape(size, _TERMS, _TERMS) @ terms[..., None])[..., 0]).sum(axis=1)
        error = np.abs((terms * weights.reshape(size, -1)).sum(axis=1) - target) / np.maximum(1 - leverage, 0.02)
        return np.concatenate([error, error**2])

    return problem.release(
        "fits",
        "Products of random features of the predictors, for each candidate of a generation.",
        moments,
        size=size * _TERMS * (_TERMS + 1),
        parameters=int(ends[-1]),
        clip=1,
        share=1,
        calls=_REFITS * search.generations,
    ), problem.release(
        "errors",
        "Each candidate's leave-one-out errors.",
        errors,
        size=2 * size,
        parameters=int(ends[-1]) + size * _TERMS * (1 + _TERMS),
        clip=1,
        share=1,
        calls=search.generations,
    )
