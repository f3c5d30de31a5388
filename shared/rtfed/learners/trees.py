"""One tree, a forest and boosting, grown a level at a time from summed histograms.

Every tree is complete. Node n has the children 2n + 1 and 2n + 2, and one that is not split sends everyone left.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.special import expit, logit

from rtfed.arrays import FloatArray, IntArray
from rtfed.federation.protocol import Federation
from rtfed.federation.settling import settled
from rtfed.learners.problem import Learner, Problem, lot
from rtfed.privacy.release import Release

_NO_SPLIT = 1e9
_ADAPTING_PATIENTS = 20.0


@dataclass(frozen=True, eq=False)
class Trees:
    """Views of the flat weights. The prediction is `start` plus a leaf of each tree; for boosting, in log odds."""

    start: FloatArray
    inputs: FloatArray
    thresholds: FloatArray
    leaves: FloatArray


@dataclass(frozen=True)
class _Growth:
    """Under noise it is smaller than the weights have room for."""

    rounds: int
    together: int
    """Trees grown in each round."""
    depth: int
    candidates: int
    """Inputs that each node may split on."""
    bins: int
    fine_bins: int
    """Over an input's public range, to place the bins by."""


def weight_count(learner: Learner, inputs: int) -> int:
    count, depth = _room(learner)
    return 1 + count * ((3 << depth) - 2)


def predict(learner: Learner, weights: FloatArray, x: FloatArray) -> FloatArray:
    trees = trees_of(learner, weights)
    count, depth = _room(learner)
    rows, each = x.reshape(-1, x.shape[-1]), np.arange(count)
    nodes = np.zeros((len(rows), count), dtype=np.intp)
    for _ in range(depth):
        values = np.take_along_axis(rows, trees.inputs[each, nodes].astype(np.intp), axis=1)
        nodes = 2 * nodes + 1 + (values > trees.thresholds[each, nodes])
    total = (trees.start[0] + trees.leaves[each, nodes - (2**depth - 1)].sum(axis=1)).reshape(x.shape[:-1])
    return np.asarray(expit(total) if learner.kind == "boosting" else np.clip(total, 1e-3, 1 - 1e-3))


def trees_of(learner: Learner, weights: FloatArray) -> Trees:
    count, depth = _room(learner)
    rows, inner = weights[1:].reshape(count, -1), 2**depth - 1
    return Trees(weights[:1], rows[:, :inner], rows[:, inner : 2 * inner], rows[:, 2 * inner :])


def releases(learner: Learner, problem: Problem[Any]) -> list[Release[Any]]:
    growth = _growth(learner, problem)
    levels = [_level_release(learner, problem, level) for level in range(growth.depth)]
    return [_marginals_release(learner, problem), *levels, *[_leaves_release(learner, problem)] * problem.noisy]


def fit(learner: Learner, problem: Problem[Any], federation: Federation) -> FloatArray:
    growth, boosting = _growth(learner, problem), learner.kind == "boosting"
    rate, edges = _marginals(learner, problem, federation)
    weights = np.zeros(weight_count(learner, problem.inputs))
    trees = trees_of(learner, weights)
    trees.start[0], trees.thresholds[:] = logit(rate) if boosting else rate, _NO_SPLIT
    for first in range(growth.rounds):
        growing = slice(first, first + growth.together)
        for level in range(growth.depth):
            order = federation.rng.random((growth.together, 2**level, problem.inputs)).argsort(axis=2)
            candidates = np.sort(order[..., : growth.candidates], axis=2)
            parameters = np.concatenate([[first], weights, edges.ravel(), candidates.ravel()])
            total = federation.sum(_level_release(learner, problem, level), parameters)
            noise_sd = total.noise_sd * math.sqrt(growth.bins)
            choice, cut, sums = _best_splits(total.value.reshape(*candidates.shape, -1, 2), learner.leaf, noise_sd)
            chosen = np.take_along_axis(candidates, choice[..., None], axis=2)[..., 0]
            nodes = slice(2**level - 1, 2 ** (level + 1) - 1)
            trees.inputs[growing, nodes] = chosen
            trees.thresholds[growing, nodes] = np.where(cut < 0, _NO_SPLIT, edges[chosen, cut])
        prior = 1e-6
        if problem.noisy:
            total = federation.sum(_leaves_release(learner, problem), np.concatenate([[first], weights]))
            sums, prior = total.value.reshape(growth.together, -1, 2), prior + 4 * total.noise_sd
        means = sums[..., 0] / (np.maximum(sums[..., 1], 0) + prior)
        if boosting:  # A residual's variance stands in for the curvature, so that a count can be summed instead.
            means *= learner.rate * _room(learner)[0] / growth.rounds / max(rate * (1 - rate), 0.05)
        trees.leaves[growing, :: trees.leaves.shape[1] // 2**growth.depth] = means / growth.together
    return weights


def adapt(learner: Learner, weights: FloatArray, problem: Problem[Any], local: Federation) -> FloatArray:
    """Moves every prediction towards the site's own rate of events."""

    def residual(x: FloatArray, y: float, _: FloatArray) -> list[float]:
        chance = float(predict(learner, weights, x))
        return [y - chance, chance * (1 - chance) if learner.kind == "boosting" else 1, 1]

    total, slope, patients = local.sum(problem.release("residual", "", residual, size=3, clip=2, share=1)).value
    adapted = weights.copy()
    adapted[0] += total / max(slope, 1e-6) * patients / (patients + _ADAPTING_PATIENTS)
    return adapted


def _best_splits(histograms: FloatArray, leaf: int, noise_sd: float) -> tuple[IntArray, IntArray, FloatArray]:
    """From (tree, node, candidate, bin, residual and count): the candidate, the cut or -1, and the children's sums."""
    running = histograms.cumsum(axis=3)
    left, whole = running[..., :-1, :], running[..., -1:, :]
    right = whole - left

    def purity(sums: FloatArray) -> FloatArray:
        return sums[..., 0] ** 2 / (np.maximum(sums[..., 1], 0) + 2 * noise_sd + 1e-6)

    allowed = np.minimum(left[..., 1], right[..., 1]) > leaf - 0.5
    # Rounded, so that ties fall the same way in masked sums as in pooled ones.
    gains = np.where(allowed, purity(left) + purity(right) - purity(whole), -np.inf).round(5)
    flat = gains.reshape(*gains.shape[:2], -1)
    choice, cut = np.divmod(flat.argmax(axis=2), gains.shape[3])
    choice, cut = settled([choice, np.where(flat.max(axis=2) > 0, cut, -1)], arbitrary=True)
    tree, node = np.indices(choice.shape)
    lower = running[tree, node, choice, cut]
    children = np.stack([lower, running[tree, node, choice, -1] - lower], axis=2)
    return choice, cut, children.reshape(len(children), -1, 2)


def _walk(trees: Trees, x: FloatArray, depth: int) -> IntArray:
    """The patient's place in each tree, among the nodes at this depth."""
    right = (x[trees.inputs.astype(np.intp)] > trees.thresholds).ravel()
    roots = np.arange(0, trees.inputs.size, trees.inputs.shape[1])
    nodes = np.zeros(len(roots), dtype=np.intp)
    for _ in range(depth):
        nodes = 2 * nodes + 1 + right[roots + nodes]
    return nodes - ((1 << depth) - 1)


def _placed(
    learner: Learner, growth: _Growth, x: FloatArray, y: float, first: int, weights: FloatArray, level: int
) -> tuple[IntArray, FloatArray]:
    """The patient's node in each growing tree, and their residual with a count of 1."""
    trees, depth = trees_of(learner, weights), _room(learner)[1]
    leaves = _walk(trees, x, depth)
    expected = trees.start[0]
    if learner.kind == "boosting":
        expected = expit(expected + trees.leaves[np.arange(len(leaves)), leaves].sum())
    return leaves[first : first + growth.together] >> (depth - level), np.array([y - expected, 1.0])


def _histograms(
    learner: Learner, growth: _Growth, level: int, resample: bool, x: FloatArray, y: float, parameters: FloatArray
) -> FloatArray:
    end = 1 + weight_count(learner, len(x))
    edges = parameters[end : end + len(x) * (growth.bins - 1)].reshape(len(x), -1)
    candidates = parameters[end + edges.size :].reshape(growth.together, 2**level, -1)
    nodes, pair = _placed(learner, growth, x, y, int(parameters[0]), parameters[1:end], level)
    each = np.arange(growth.together)
    bins = (x[:, None] > edges).sum(axis=1)[candidates[each, nodes].astype(np.intp)]
    histograms = np.zeros((*candidates.shape, growth.bins, 2))
    if resample:
        pair = pair * np.random.default_rng(lot(x)).poisson(1, (growth.together, 1, 1))
    histograms[each[:, None], nodes[:, None], np.arange(growth.candidates), bins] = pair
    return histograms


def _level_release(learner: Learner, problem: Problem[Any], level: int) -> Release[Any]:
    growth = _growth(learner, problem)
    tried = growth.together * 2**level * growth.candidates
    return problem.release(
        f"splits {level + 1}",
        "Histograms of the predictors and the outcome in each branch of a tree.",
        partial(_histograms, learner, growth, level, learner.kind == "forest" and not problem.noisy),
        size=tried * growth.bins * 2,
        parameters=1 + weight_count(learner, problem.inputs) + problem.inputs * (growth.bins - 1) + tried,
        clip=math.sqrt(1.5 * growth.together * growth.candidates),
        share=0.45 / growth.depth,
        calls=growth.rounds,
    )


def _leaves_release(learner: Learner, problem: Problem[Any]) -> Release[Any]:
    growth = _growth(learner, problem)

    def sums(x: FloatArray, y: float, parameters: FloatArray) -> FloatArray:
        nodes, pair = _placed(learner, growth, x, y, int(parameters[0]), parameters[1:], growth.depth)
        leaves = np.zeros((growth.together, 2**growth.depth, 2))
        leaves[np.arange(growth.together), nodes] = pair
        return leaves

    return problem.release(
        "leaves",
        "The number of patients in each leaf of a tree, and their outcomes.",
        sums,
        size=growth.together * 2**growth.depth * 2,
        parameters=1 + weight_count(learner, problem.inputs),
        clip=math.sqrt(2 * growth.together),
        share=0.45,
        calls=growth.rounds,
    )


def _marginals_release(learner: Learner, problem: Problem[Any]) -> Release[Any]:
    bins = _growth(learner, problem).fine_bins

    def counts(x: FloatArray, y: float, _: FloatArray) -> FloatArray:
        numbers = np.zeros(2 + len(x) * bins)
        numbers[:2] = y, 1
        numbers[2 + np.arange(len(x)) * bins + np.clip((x + 1) / 2 * bins, 0, bins - 1).astype(np.intp)] = 1
        return numbers

    return problem.release(
        "histograms",
        "The number of patients and of events, and a histogram of each predictor.",
        counts,
        size=2 + problem.inputs * bins,
        clip=math.sqrt(2 + problem.inputs),
        share=0.1,
    )


def _marginals(learner: Learner, problem: Problem[Any], federation: Federation) -> tuple[float, FloatArray]:
    """The rate of events, and for each input the edges of bins that hold about equally many patients."""
    growth = _growth(learner, problem)
    total = federation.sum(_marginals_release(learner, problem))
    counts = np.maximum(total.value[2:].reshape(problem.inputs, -1) - total.noise_sd, 0) + 1e-9
    bounds, shares = np.linspace(-1, 1, growth.fine_bins + 1), np.arange(1, growth.bins) / growth.bins
    edges = np.empty((problem.inputs, growth.bins - 1))
    for index, row in enumerate(counts):
        edges[index] = np.interp(shares * row.sum(), np.append(0, row.cumsum()), bounds)
        taken = np.flatnonzero(row > 0.5)
        if not problem.noisy and 1 < len(taken) <= growth.bins:  # Few values: a cut between each two, however rare.
            edges[index] = np.sort(np.resize((bounds[taken[:-1] + 1] + bounds[taken[1:]]) / 2, growth.bins - 1))
    edges[list(problem.indicators)] = 0.5
    return float(np.clip(total.value[0] / max(total.value[1], 1), 0.01, 0.99)), settled(edges)


def _room(learner: Learner) -> tuple[int, int]:
    return 1 if learner.kind == "tree" else learner.trees, learner.depth or (5 if learner.kind == "forest" else 3)


def _growth(learner: Learner, problem: Problem[Any]) -> _Growth:
    count, depth = _room(learner)
    if problem.noisy:
        count, depth = (min(count, 10), 1) if learner.kind == "boosting" else (min(count, 20), min(depth, 2))
    rounds, together = (count, 1) if learner.kind == "boosting" else (1, count)
    candidates = math.ceil(math.sqrt(problem.inputs)) if learner.kind == "forest" else problem.inputs
    bins = (4, 16) if problem.noisy else (16 if learner.kind == "forest" else 32, 1024)
    return _Growth(rounds, together, depth, candidates, *bins)
