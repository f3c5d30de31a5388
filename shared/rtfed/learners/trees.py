"""One tree, a forest and boosting, grown a level at a time from summed histograms.

Every tree is complete. Node n has the children 2n + 1 and 2n + 2, and one that is not split sends everyone left.
"""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.special import expit, logit

from rtfed.arrays import FloatArray, IntArray
from rtfed.federation.protocol import Federation
from rtfed.federation.settling import settled
from rtfed.learners.problem import F, Learner, Problem, patient_hash
from rtfed.privacy.release import Release
from rtfed.schema.layout import Layout, Parts

_NO_SPLIT = 1e9
_ADAPTING_PATIENTS = 20.0
_RESIDUAL, _COUNT = 0, 1
"""The last axis of every histogram of a node."""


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
    return _layouts(*_capacity(learner))[0].size


def predict(learner: Learner, weights: FloatArray, x: FloatArray) -> FloatArray:
    start, trees = _unpack(learner, weights)
    count, depth = _capacity(learner)
    rows, each = x.reshape(-1, x.shape[-1]), np.arange(count)
    nodes = np.zeros((len(rows), count), dtype=np.intp)
    for _ in range(depth):
        values = np.take_along_axis(rows, trees.inputs[each, nodes].astype(np.intp), axis=1)
        nodes = 2 * nodes + 1 + (values > trees.thresholds[each, nodes])
    total = (float(start) + trees.leaves[each, nodes - (2**depth - 1)].sum(axis=1)).reshape(x.shape[:-1])
    return np.asarray(expit(total) if learner.kind == "boosting" else np.clip(total, 1e-3, 1 - 1e-3))


def releases(learner: Learner, problem: Problem[F]) -> list[Release[F]]:
    growth = _growth(learner, problem)
    levels = [_level_release(learner, problem, level) for level in range(growth.depth)]
    leaves = [_leaves_release(learner, problem)] if problem.noisy else []
    return [_marginals_release(learner, problem), *levels, *leaves]


def fit(learner: Learner, problem: Problem[F], federation: Federation) -> FloatArray:
    growth, boosting = _growth(learner, problem), learner.kind == "boosting"
    rate, edges = _marginals(learner, problem, federation)
    weights = np.zeros(weight_count(learner, problem.inputs))
    start, trees = _unpack(learner, weights)
    start[()], trees.thresholds[:] = logit(rate) if boosting else rate, _NO_SPLIT
    for first in range(growth.rounds):
        growing = slice(first, first + growth.together)
        for level in range(growth.depth):
            order = federation.rng.random((growth.together, 2**level, problem.inputs)).argsort(axis=2)
            candidates = np.sort(order[..., : growth.candidates], axis=2)
            layout = _level_layout(learner, problem, level)
            parameters = layout.pack(first=first, weights=weights, edges=edges, candidates=candidates)
            total = federation.sum(_level_release(learner, problem, level), parameters)
            noise_sd = total.noise_sd * math.sqrt(growth.bins)
            choice, cut, sums = _best_splits(total.value.reshape(*candidates.shape, -1, 2), learner.leaf, noise_sd)
            chosen = np.take_along_axis(candidates, choice[..., None], axis=2)[..., 0]
            nodes = slice(2**level - 1, 2 ** (level + 1) - 1)
            trees.inputs[growing, nodes] = chosen
            trees.thresholds[growing, nodes] = np.where(cut < 0, _NO_SPLIT, edges[chosen, cut])
        prior_count = 1e-6  # Shrinks a leaf's mean residual towards 0.
        if problem.noisy:
            parameters = Layout(first=(), weights=len(weights)).pack(first=first, weights=weights)
            total = federation.sum(_leaves_release(learner, problem), parameters)
            sums, prior_count = total.value.reshape(growth.together, -1, 2), prior_count + 4 * total.noise_sd
        means = sums[..., _RESIDUAL] / (np.maximum(sums[..., _COUNT], 0) + prior_count)
        if boosting:  # A residual's variance stands in for the curvature, so that a count can be summed instead.
            means *= learner.rate * _capacity(learner)[0] / growth.rounds / max(rate * (1 - rate), 0.05)
        trees.leaves[growing, :: trees.leaves.shape[1] // 2**growth.depth] = means / growth.together
    return weights


def adapt(learner: Learner, weights: FloatArray, problem: Problem[F], local: Federation) -> FloatArray:
    """Moves every prediction towards the site's own rate of events."""

    def residual(x: FloatArray, y: float, _: Parts) -> list[float]:
        chance = float(predict(learner, weights, x))
        return [y - chance, chance * (1 - chance) if learner.kind == "boosting" else 1, 1]

    total, slope, patients = local.sum(problem.release("residual", "", residual, size=3, clip=2, share=1)).value
    adapted = weights.copy()
    start, _ = _unpack(learner, adapted)
    start[()] += total / max(slope, 1e-6) * patients / (patients + _ADAPTING_PATIENTS)
    return adapted


def _best_splits(histograms: FloatArray, leaf: int, noise_sd: float) -> tuple[IntArray, IntArray, FloatArray]:
    """From (tree, node, candidate, bin, residual and count): the candidate, the cut or -1, and the children's sums."""
    running = histograms.cumsum(axis=3)
    left, whole = running[..., :-1, :], running[..., -1:, :]
    right = whole - left

    def explained(sums: FloatArray) -> FloatArray:
        """The sum of squares that a node's mean explains."""
        return sums[..., _RESIDUAL] ** 2 / (np.maximum(sums[..., _COUNT], 0) + 2 * noise_sd + 1e-6)

    allowed = np.minimum(left[..., _COUNT], right[..., _COUNT]) > leaf - 0.5
    # Rounded, so that ties fall the same way in masked sums as in pooled ones.
    gains = np.where(allowed, explained(left) + explained(right) - explained(whole), -np.inf).round(5)
    flat = gains.reshape(*gains.shape[:2], -1)
    choice, cut = np.divmod(flat.argmax(axis=2), gains.shape[3])
    choice, cut = settled([choice, np.where(flat.max(axis=2) > 0, cut, -1)], arbitrary=True)
    tree, node = np.indices(choice.shape)
    lower = running[tree, node, choice, cut]
    children = np.stack([lower, running[tree, node, choice, -1] - lower], axis=2)
    return choice, cut, children.reshape(len(children), -1, 2)


def _walk(trees: Parts, x: FloatArray, depth: int) -> IntArray:
    """The patient's place in each tree, among the nodes at this depth."""
    right = (x[trees.inputs.astype(np.intp)] > trees.thresholds).ravel()
    roots = np.arange(0, trees.inputs.size, trees.inputs.shape[1])
    nodes = np.zeros(len(roots), dtype=np.intp)
    for _ in range(depth):
        nodes = 2 * nodes + 1 + right[roots + nodes]
    return nodes - ((1 << depth) - 1)


def _placed(
    learner: Learner, growth: _Growth, x: FloatArray, y: float, given: Parts, level: int
) -> tuple[IntArray, FloatArray]:
    """The patient's node in each growing tree, and their residual with a count of 1."""
    start, trees = _unpack(learner, given.weights)
    first, (_, depth) = int(given.first), _capacity(learner)
    leaves, expected = _walk(trees, x, depth), float(start)
    if learner.kind == "boosting":
        expected = expit(expected + trees.leaves[np.arange(len(leaves)), leaves].sum())
    return leaves[first : first + growth.together] >> (depth - level), np.array([y - expected, 1.0])


def _level_layout(learner: Learner, problem: Problem[F], level: int) -> Layout:
    """The first of the growing trees, the model so far, each input's bins, and the inputs that each node may try."""
    growth = _growth(learner, problem)
    edges, candidates = (problem.inputs, growth.bins - 1), (growth.together, 2**level, growth.candidates)
    return Layout(first=(), weights=weight_count(learner, problem.inputs), edges=edges, candidates=candidates)


def _level_release(learner: Learner, problem: Problem[F], level: int) -> Release[F]:
    growth = _growth(learner, problem)
    shape, each = (growth.together, 2**level, growth.candidates, growth.bins, 2), np.arange(growth.together)

    def histograms(x: FloatArray, y: float, given: Parts) -> FloatArray:
        nodes, pair = _placed(learner, growth, x, y, given, level)
        if learner.kind == "forest" and not problem.noisy:  # The Poisson bootstrap.
            pair = pair * np.random.default_rng(patient_hash(x)).poisson(1, (growth.together, 1, 1))
        bins = (x[:, None] > given.edges).sum(axis=1)[given.candidates[each, nodes].astype(np.intp)]
        numbers = np.zeros(shape)
        numbers[each[:, None], nodes[:, None], np.arange(growth.candidates), bins] = pair
        return numbers

    return problem.release(
        f"splits {level + 1}",
        "Histograms of the predictors and the outcome in each branch of a tree.",
        histograms,
        size=math.prod(shape),
        parameters=_level_layout(learner, problem, level),
        clip=math.sqrt(1.5 * growth.together * growth.candidates),
        share=0.45 / growth.depth,
        calls=growth.rounds,
    )


def _leaves_release(learner: Learner, problem: Problem[F]) -> Release[F]:
    growth = _growth(learner, problem)

    def sums(x: FloatArray, y: float, given: Parts) -> FloatArray:
        nodes, pair = _placed(learner, growth, x, y, given, growth.depth)
        leaves = np.zeros((growth.together, 2**growth.depth, 2))
        leaves[np.arange(growth.together), nodes] = pair
        return leaves

    return problem.release(
        "leaves",
        "The number of patients in each leaf of a tree, and their outcomes.",
        sums,
        size=growth.together * 2**growth.depth * 2,
        parameters=Layout(first=(), weights=weight_count(learner, problem.inputs)),
        clip=math.sqrt(2 * growth.together),
        share=0.45,
        calls=growth.rounds,
    )


def _marginals_layout(learner: Learner, problem: Problem[F]) -> Layout:
    return Layout(events=(), patients=(), counts=(problem.inputs, _growth(learner, problem).fine_bins))


def _marginals_release(learner: Learner, problem: Problem[F]) -> Release[F]:
    bins, result = _growth(learner, problem).fine_bins, _marginals_layout(learner, problem)

    def counts(x: FloatArray, y: float, _: Parts) -> FloatArray:
        numbers = np.zeros(result.size)
        sums = result.unpack(numbers)
        sums.events[()], sums.patients[()] = y, 1
        sums.counts[np.arange(len(x)), np.clip((x + 1) / 2 * bins, 0, bins - 1).astype(np.intp)] = 1
        return numbers

    return problem.release(
        "histograms",
        "The number of patients and of events, and a histogram of each predictor.",
        counts,
        size=result.size,
        clip=math.sqrt(2 + problem.inputs),
        share=0.1,
    )


def _marginals(learner: Learner, problem: Problem[F], federation: Federation) -> tuple[float, FloatArray]:
    """The rate of events, and for each input the edges of bins that hold about equally many patients."""
    growth = _growth(learner, problem)
    total = federation.sum(_marginals_release(learner, problem))
    sums = _marginals_layout(learner, problem).unpack(total.value)
    counts = np.maximum(sums.counts - total.noise_sd, 0) + 1e-9
    bounds, shares = np.linspace(-1, 1, growth.fine_bins + 1), np.arange(1, growth.bins) / growth.bins
    edges = np.empty((problem.inputs, growth.bins - 1))
    for index, row in enumerate(counts):
        edges[index] = np.interp(shares * row.sum(), np.append(0, row.cumsum()), bounds)
        taken = np.flatnonzero(row > 0.5)
        if not problem.noisy and 1 < len(taken) <= growth.bins:  # Few values: a cut between each two, however rare.
            edges[index] = np.sort(np.resize((bounds[taken[:-1] + 1] + bounds[taken[1:]]) / 2, growth.bins - 1))
    edges[list(problem.indicators)] = 0.5
    return float(np.clip(sums.events / max(float(sums.patients), 1), 0.01, 0.99)), settled(edges)


@cache
def _layouts(count: int, depth: int) -> tuple[Layout, Layout]:
    """Of the weights, and of each tree among them."""
    tree = Layout(inputs=2**depth - 1, thresholds=2**depth - 1, leaves=2**depth)
    return Layout(start=(), trees=(count, tree.size)), tree


def _unpack(learner: Learner, weights: FloatArray) -> tuple[FloatArray, Parts]:
    """Views of the start and the trees. A prediction is the start plus a leaf of each tree; in boosting, log odds."""
    whole, tree = _layouts(*_capacity(learner))
    model = whole.unpack(weights)
    return model.start, tree.unpack(model.trees)


def _capacity(learner: Learner) -> tuple[int, int]:
    """The number and the depth of the trees that the weights have room for."""
    return 1 if learner.kind == "tree" else learner.trees, learner.depth or (5 if learner.kind == "forest" else 3)


def _growth(learner: Learner, problem: Problem[F]) -> _Growth:
    count, depth = _capacity(learner)
    if problem.noisy:
        count, depth = (min(count, 10), 1) if learner.kind == "boosting" else (min(count, 20), min(depth, 2))
    rounds, together = (count, 1) if learner.kind == "boosting" else (1, count)
    candidates = math.ceil(math.sqrt(problem.inputs)) if learner.kind == "forest" else problem.inputs
    bins = (4, 16) if problem.noisy else (16 if learner.kind == "forest" else 32, 1024)
    return _Growth(rounds, together, depth, candidates, *bins)
