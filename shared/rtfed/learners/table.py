"""The table learners behind one interface. A model is a flat array, of the same length with noise and without."""

from typing import Protocol

from rtfed.arrays import FloatArray
from rtfed.federation.protocol import Sites
from rtfed.learners import linear, trees
from rtfed.learners.problem import Fitted, Learner, Problem
from rtfed.privacy.release import F, Release


class _Family(Protocol):
    """What the modules `linear` and `trees` both provide."""

    def weight_count(self, learner: Learner, inputs: int) -> int: ...
    def releases(self, learner: Learner, problem: Problem[F]) -> list[Release[F]]: ...
    def fit(self, learner: Learner, problem: Problem[F], federation: Sites) -> FloatArray: ...
    def adapt(self, learner: Learner, weights: FloatArray, problem: Problem[F], local: Sites) -> FloatArray: ...
    def predict(self, learner: Learner, weights: FloatArray, x: FloatArray) -> FloatArray: ...


def _family(learner: Learner) -> _Family:
    if learner.is_linear:
        return linear
    return trees


def weight_count(learner: Learner, inputs: int) -> int:
    """The length of a model of this many `inputs`."""
    return _family(learner).weight_count(learner, inputs)


def releases(learner: Learner, problem: Problem[F]) -> list[Release[F]]:
    """Every sum that `fit` may ask for."""
    return _family(learner).releases(learner, problem)


def fit(learner: Learner, problem: Problem[F], federation: Sites) -> FloatArray:
    """The weights, from the sums of `releases`."""
    return _family(learner).fit(learner, problem, federation)


def fit_fully(learner: Learner, problem: Problem[F], federation: Sites) -> Fitted:
    """As `fit`, with the footing that `validation` and `own.adapted` need."""
    if learner.is_linear:
        return linear.fit_fully(learner, problem, federation)
    return Fitted(trees.fit(learner, problem, federation))


def adapt(learner: Learner, weights: FloatArray, problem: Problem[F], local: Sites) -> FloatArray:
    """Tunes the weights on one site's own patients, whose sums are exact."""
    return _family(learner).adapt(learner, weights, problem, local)


def predict(learner: Learner, weights: FloatArray, x: FloatArray) -> FloatArray:
    """The probability of the label 1, or an SVR's estimate of the label, for one patient or a row for each."""
    return _family(learner).predict(learner, weights, x)
