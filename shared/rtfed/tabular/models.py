"""A study's models: how each is fitted, and what is kept of it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol, TypeVar

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.federation.local import LocalFederation
from rtfed.federation.protocol import Sites
from rtfed.learners.encoding import indicators
from rtfed.learners.problem import Example, Footing, Problem
from rtfed.learners.validation import Validator
from rtfed.privacy.release import EVERYONE, TRAINING, Release
from rtfed.schema.scores import Scores
from rtfed.tabular import summary
from rtfed.tabular.rows import Row
from rtfed.tabular.settings import Endpoint, EndpointSettings


@dataclass(frozen=True, eq=False, kw_only=True)
class Fit:
    """One model. What does not apply to it is empty."""

    weights: FloatArray
    ratios: FloatArray = field(default_factory=partial(np.zeros, (0, 2)))
    """(input, 2): the log ratio for a unit of the input, and its standard error. Without that it is not shown."""
    intercept: FloatArray = field(default_factory=partial(np.zeros, 0))
    """The log odds at inputs of 0, without a penalty."""
    covariance: FloatArray = field(default_factory=partial(np.zeros, (0, 0)))
    """Of that intercept and the log ratios. A hazard has no intercept, so its first row and column are NaN."""
    competing_ratios: FloatArray = field(default_factory=partial(np.zeros, (0, 2)))
    competing_covariance: FloatArray = field(default_factory=partial(np.zeros, (0, 0)))
    """With `competing_ratios`, the same for the hazard of a competing event."""
    choice: FloatArray = field(default_factory=partial(np.zeros, 0))
    """Each learner's AUC in cross-validation, or what the search over an SVR found."""
    curve: FloatArray = field(default_factory=partial(np.zeros, 0))
    """The Kaplan-Meier counts and their noise."""
    proportional_p: FloatArray = field(default_factory=partial(np.zeros, 0))
    baselines: FloatArray = field(default_factory=partial(np.zeros, (0, 0)))
    """(centre, interval)."""
    spans: FloatArray = field(default_factory=partial(np.zeros, (0, 2)))
    """The range of each what-if column that training saw. Only the first release has it."""
    footing: FloatArray = field(default_factory=partial(np.zeros, 0))
    """The `Footing` of the fit on the training patients."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Model(summary.Summary, Fit):
    """Each field of `Fit` has a first axis for the study's models, and NaN where one is shorter than another."""

    scored_weights: FloatArray
    """Those of the training patients alone. They differ from `weights` after a final fit."""
    left_out_scores: FloatArray
    """(model, centre, 2): the score of a fit at the other sites, and its standard error."""
    preparation: FloatArray = field(default_factory=partial(np.zeros, 0))
    """The means, imputations and knots by which rows are prepared. See `preparing`."""
    ranges: FloatArray = field(default_factory=partial(np.zeros, (0, 2)))
    """(number, 2): where nearly all training patients lay, if the sums had no noise."""

    def footing_of(self, index: int) -> Footing:
        """A model of the first release has none."""
        return Footing.of(self.footing[index]) if self.footing.size else Footing()


class Method(Protocol):
    """How one model is fitted and scored."""

    endpoint: Endpoint
    weight_count: int

    def example(self, row: Row) -> Example | None: ...
    def releases(self, problem: Problem[Row], *, findings: bool) -> list[Release[Row]]: ...
    def fit(self, problem: Problem[Row], federation: Sites, *, findings: bool) -> Fit: ...
    def alone(self, problem: Problem[Row], local: LocalFederation[Row], *, findings: bool) -> Fit: ...
    def adapted(
        self,
        shared: FloatArray,
        footing: Footing,
        own: FloatArray,
        problem: Problem[Row],
        local: LocalFederation[Row],
        /,
    ) -> FloatArray: ...
    def validation(self, problem: Problem[Row]) -> Validator[Row]: ...
    def predict(self, weights: FloatArray, x: FloatArray, /) -> FloatArray:
        """The probability of the event, or the expected days without it."""


M = TypeVar("M", bound=Method)


def suffix(settings: EndpointSettings, index: int) -> str:
    """What ends the names of this model's scores."""
    return f"@{settings.endpoints[index].name}" if index else ""


def scores_of(scores: Scores, settings: EndpointSettings, index: int) -> Scores:
    """One model's, under their plain names."""
    ending = suffix(settings, index)
    return {name.removesuffix(ending): score for name, score in scores.items() if name.endswith(ending)}


def with_weights(methods: Sequence[M], stacked: FloatArray) -> list[tuple[M, FloatArray]]:
    """Each method with its row of a `Model`'s weights, less the padding. Those that an older file lacks are 0."""
    longest = max(method.weight_count for method in methods)
    padded = np.pad(np.where(np.isnan(stacked), 0, stacked), ((0, 0), (0, longest)))
    return [(method, row[: method.weight_count]) for method, row in zip(methods, padded, strict=True)]


def problem_of(method: Method, purpose: str = "", *, noisy: bool) -> Problem[Row]:
    """On the training patients or, for a further `purpose`, on everyone."""
    endpoint = method.endpoint
    return Problem(
        name=f"{endpoint.name}, {purpose}" if purpose else endpoint.name,
        inputs=len(endpoint.inputs),
        example=method.example,
        noisy=noisy,
        share=endpoint.share,
        indicators=indicators(endpoint.inputs),
        parts=EVERYONE if purpose else TRAINING,
    )


def validation_of(method: Method, settings: EndpointSettings) -> Validator[Row]:
    return method.validation(problem_of(method, noisy=settings.noisy))
