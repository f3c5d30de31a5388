"""One model of a yes-no endpoint. Its weights are the chosen learner's number, and then that learner's own."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.federation.protocol import Federation, Total
from rtfed.learners import linear, selection, table
from rtfed.learners.problem import Example, Learner, Problem
from rtfed.privacy.release import Release
from rtfed.schema.scores import Score, Scores
from rtfed.scores import binary
from rtfed.tabular.endpoints import Fit
from rtfed.tabular.rows import Row
from rtfed.tabular.settings import Endpoint
from rtfed.tasks.outcome.settings import OutcomeAnalysis, Settings


@dataclass(frozen=True, eq=False)
class Classifier:
    endpoint: Endpoint
    analysis: OutcomeAnalysis
    event_position: int

    @cached_property
    def weight_count(self) -> int:
        return 1 + max(table.weight_count(learner, len(self.endpoint.inputs)) for learner in self.analysis.learners)

    @cached_property
    def gives_ratios(self) -> int | None:
        """The number of the first learner that is a plain logistic regression."""
        plain = [(one.kind, one.kernel) == ("logistic", "linear") for one in self.analysis.learners]
        return plain.index(True) if any(plain) else None

    def example(self, row: Row) -> Example | None:
        label = float(row.values[self.event_position])
        return None if math.isnan(label) else (row.x[self.endpoint.places], label)

    def chosen(self, weights: FloatArray) -> tuple[Learner, FloatArray]:
        learner = self.analysis.learners[int(weights[0]) % len(self.analysis.learners)]
        return learner, weights[1 : 1 + table.weight_count(learner, len(self.endpoint.inputs))]

    def predict(self, weights: FloatArray, x: FloatArray) -> FloatArray:
        return table.predict(*self.chosen(weights), x)

    def releases(self, problem: Problem[Row], *, findings: bool) -> list[Release[Row]]:
        learners = self.analysis.learners
        releases = selection.releases(learners, _trials(problem), self.analysis.folds) if len(learners) > 1 else []
        for number, learner in enumerate(learners):
            own = self._own(problem, number)
            with_ratios = findings and number == self.gives_ratios
            releases += linear.releases(learner, own, ratios=True) if with_ratios else table.releases(learner, own)
        return releases

    def fit(self, problem: Problem[Row], federation: Federation, *, findings: bool) -> Fit:
        learners = self.analysis.learners
        aucs: FloatArray = np.zeros(0)
        ratios: FloatArray = np.zeros((0, 2))
        if len(learners) > 1:
            aucs = selection.cross_validate(learners, _trials(problem), self.analysis.folds, federation)
        best, fitted = int(aucs.round(6).argmax()) if len(aucs) else 0, {}
        if findings and (plain := self.gives_ratios) is not None:
            fitted[plain], ratios = linear.fit_with_ratios(learners[plain], self._own(problem, plain), federation)
        own = fitted[best] if best in fitted else table.fit(learners[best], self._own(problem, best), federation)
        return Fit(weights=self._weights(best, own), ratios=ratios, choice=aucs)

    def adapt(self, weights: FloatArray, problem: Problem[Row], local: Federation) -> FloatArray:
        return self._weights(int(weights[0]), table.adapt(*self.chosen(weights), problem, local))

    def scoring(self, *, noisy: bool) -> Release[Row]:
        def scored(row: Row, weights: FloatArray) -> tuple[float, float] | None:
            example = self.example(row)
            return example and (float(self.predict(weights, example[0])), example[1])

        return binary.release(f"{self.endpoint.name}: scores", scored, parameters=self.weight_count, noisy=noisy)

    def main_score(self, total: Total, *, with_error: bool = True) -> tuple[Score, float] | None:
        score, error = binary.auc_with_error(total)
        return (score, error) if score else None

    def scores(self, total: Total, weights: FloatArray) -> Scores:
        return binary.scores(total)

    def _own(self, problem: Problem[Row], number: int) -> Problem[Row]:
        if (count := len(self.analysis.learners)) == 1:
            return problem
        return replace(problem, name=f"{problem.name}: learner {number + 1}", share=problem.share / 2 / count)

    def _weights(self, number: int, own: FloatArray) -> FloatArray:
        return np.concatenate([[number], own, np.zeros(self.weight_count - 1 - len(own))])


def classifiers(settings: Settings) -> list[Classifier]:
    pairs = zip(settings.endpoints, settings.models, strict=True)
    return [Classifier(endpoint, analysis, settings.position(endpoint.event)) for endpoint, analysis in pairs]


def _trials(problem: Problem[Row]) -> Problem[Row]:
    return replace(problem, share=problem.share / 2)
