"""A genetic search over an RBF SVR's inputs, C, epsilon and gamma, on the AIC of its leave-one-out errors.

A whole generation is fitted and scored in the same few sums. They must be exact.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from pydantic import Field

from rtfed.arrays import BoolArray, FloatArray
from rtfed.federation.protocol import Sites
from rtfed.federation.settling import settled
from rtfed.learners import linear, scaling
from rtfed.learners.problem import Learner, Problem
from rtfed.privacy.release import F, Release
from rtfed.schema.documents import Document
from rtfed.schema.layout import Layout, Parts

_CROSSOVER, _MUTATION = 0.8, 0.3
_BITS = 4
"""For each of C, epsilon and gamma."""
_SETTING_BITS = 3 * _BITS
"""A candidate's genes are these, and then one for each input."""
_FREQUENCIES = 20
_TERMS = 1 + 2 * _FREQUENCIES
_ITERATIONS = 3
"""Of reweighted least squares, which starts unweighted and tends to the SVR's loss."""


class Search(Document):
    generations: int = Field(15, ge=0, le=1000, strict=True)
    """0 is no search."""
    population: int = Field(24, ge=4, le=500, strict=True)


class Winner(NamedTuple):
    learner: Learner
    kept: BoolArray
    """The inputs that it uses."""
    error: float
    """Its mean absolute leave-one-out error, which flatters it."""


def releases(search: Search, problem: Problem[F]) -> list[Release[F]]:
    problem = _renamed(problem)
    return [*scaling.releases(problem), *_releases(search, problem)]


def find(search: Search, learner: Learner, problem: Problem[F], federation: Sites) -> Winner:
    """The winner is `learner` with other settings."""
    problem, population = _renamed(problem), search.population
    moments_release, errors_release = _releases(search, problem)
    fitting, scoring = _layouts(population, problem.inputs)
    scale = scaling.measure(problem, federation)
    frequencies = federation.rng.normal(size=(problem.inputs, _FREQUENCIES))

    def fitness(genes: BoolArray) -> tuple[FloatArray, FloatArray]:
        """Each candidate's AIC = n log(mean squared error) + 2 inputs, and its mean absolute error."""
        penalty, tube, gamma, kept = _decoded(genes)
        ridge = np.diag(np.append(1e-6, np.ones(_TERMS - 1))) * penalty[:, None, None]
        coefficients = np.zeros((population, _TERMS))
        for iteration in range(_ITERATIONS):
            parameters = fitting.pack(
                label_mean=scale.label_mean,
                label_spread=scale.label_spread,
                centre=scale.centre,
                spread=scale.spread,
                frequencies=frequencies,
                tube=tube,
                input_scales=kept * np.sqrt(2 * gamma)[:, None],
                iteration=iteration,
                coefficients=coefficients,
            )
            moments = federation.sum(moments_release, parameters).value.reshape(population, _TERMS, -1)
            gram, with_target = moments[..., :-1], moments[..., -1:]
            inverse = np.linalg.inv(gram + ridge)
            coefficients = settled((inverse @ with_target)[..., 0])
        total = federation.sum(errors_release, scoring.pack(fit=parameters, coefficients=coefficients, inverse=inverse))
        absolute, squared = total.value.reshape(2, population) / scale.patients
        return scale.patients * np.log(squared + 1e-9) + 2 * kept.sum(axis=1), absolute * scale.label_spread

    genes, error = _evolve(fitness, _SETTING_BITS + problem.inputs, search, federation.rng)
    penalty, tube, gamma, kept = (values[0] for values in _decoded(genes[None]))
    tuned = learner.model_copy(update={"penalty": float(penalty), "tube": float(tube), "gamma": float(gamma)})
    return Winner(tuned, kept, error)


def _evolve(
    fitness: Callable[[BoolArray], tuple[FloatArray, FloatArray]], length: int, search: Search, rng: np.random.Generator
) -> tuple[BoolArray, float]:
    """Tournaments, one-point crossover and mutation. The best of each generation lives on unchanged."""
    size = search.population
    genes = rng.random((size, length)) < 0.5
    genes[:, _SETTING_BITS:] &= rng.random((size, length - _SETTING_BITS)) < rng.uniform(0.2, 1, (size, 1))
    for _ in range(search.generations):
        aic, errors = fitness(genes)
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
    c, tube, gamma = (genes[:, :_SETTING_BITS].reshape(-1, 3, _BITS) @ 2 ** np.arange(_BITS)).T
    return 2 ** (3 - c / 2), tube / 20, 2 ** (gamma / 2 - 7), genes[:, _SETTING_BITS:]


def _renamed(problem: Problem[F]) -> Problem[F]:
    return replace(problem, name=f"{problem.name}: search")


def _layouts(population: int, inputs: int) -> tuple[Layout, Layout]:
    """The parameters of one iteration; and those of the errors, which add the last iteration's solution."""
    fitting = Layout(
        label_mean=(),
        label_spread=(),
        centre=inputs,
        spread=inputs,
        frequencies=(inputs, _FREQUENCIES),
        tube=population,
        input_scales=(population, inputs),
        iteration=(),
        coefficients=(population, _TERMS),
    )
    return fitting, Layout(fit=fitting, coefficients=(population, _TERMS), inverse=(population, _TERMS, _TERMS))


def _releases(search: Search, problem: Problem[F]) -> tuple[Release[F], Release[F]]:
    population = search.population
    fitting, scoring = _layouts(population, problem.inputs)

    def weighted(x: FloatArray, y: float, fit: Parts) -> tuple[FloatArray, float, FloatArray]:
        """The patient's terms for each candidate, their standardised label, and their weight in each fit."""
        features = linear.fourier_features((fit.input_scales * scaling.standardised(x, fit)) @ fit.frequencies)
        terms = np.hstack([np.ones((population, 1)), features])
        target = (y - float(fit.label_mean)) / float(fit.label_spread)
        if not fit.iteration:
            return terms, target, np.ones(population)
        error = np.abs((terms * fit.coefficients).sum(axis=1) - target)
        slope = np.clip((error - fit.tube) / linear.SMOOTHING + 0.5, 0, 1)
        return terms, target, slope / np.maximum(error, 0.1)

    def moments(x: FloatArray, y: float, fit: Parts) -> FloatArray:
        terms, target, weight = weighted(x, y, fit)
        with_target = np.column_stack([terms, np.full(population, target)])
        return np.asarray((terms * weight[:, None])[:, :, None] * with_target[:, None, :])

    def errors(x: FloatArray, y: float, solved: Parts) -> FloatArray:
        """Leave-one-out, as for any weighted ridge regression: the residual over 1 - leverage."""
        terms, target, weight = weighted(x, y, fitting.unpack(solved.fit))
        leverage = weight * (terms * (solved.inverse @ terms[..., None])[..., 0]).sum(axis=1)
        error = np.abs((terms * solved.coefficients).sum(axis=1) - target) / np.maximum(1 - leverage, 0.02)
        return np.array([error, error**2])

    return problem.release(
        "fits",
        "Products of random features of the predictors, for each candidate of a generation.",
        moments,
        size=population * _TERMS * (_TERMS + 1),
        parameters=fitting,
        clip=1,
        share=1,
        calls=_ITERATIONS * search.generations,
    ), problem.release(
        "errors",
        "Each candidate's leave-one-out errors.",
        errors,
        size=2 * population,
        parameters=scoring,
        clip=1,
        share=1,
        calls=search.generations,
    )
