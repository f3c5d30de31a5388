"""One model of a yes-no endpoint. `tabular.endpoints` takes each of a study's models through its course."""

from dataclasses import replace

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.federation.protocol import Sites, Total
from rtfed.learners import linear, selection, table
from rtfed.learners.problem import Problem
from rtfed.privacy.release import Release
from rtfed.schema.scores import Score, Scores
from rtfed.scores import binary
from rtfed.tabular.endpoints import Fit
from rtfed.tabular.rows import Row
from rtfed.tasks.outcome.features import examples
from rtfed.tasks.outcome.settings import Settings


class Classifier:
    def __init__(self, settings: Settings, index: int) -> None:
        self.endpoint, analysis = settings.endpoints[index], settings.models[index]
        self.learners, self.folds = analysis.learners, analysis.folds
        self.candidates = selection.Candidates(self.learners, len(self.endpoint.inputs))
        self.weight_count = self.candidates.layout.size
        self.adapt, self.predict = self.candidates.adapt, self.candidates.predict
        self.example = examples(settings, self.endpoint)
        plain = [(learner.kind, learner.kernel) == ("logistic", "linear") for learner in self.learners]
        self.gives_ratios = plain.index(True) if any(plain) else None
        """The number of the first learner that is a plain logistic regression."""

    def releases(self, problem: Problem[Row], *, findings: bool) -> list[Release[Row]]:
        releases = selection.releases(self.learners, _trials(problem), self.folds)
        for number, learner in enumerate(self.learners):
            if findings and number == self.gives_ratios:
                releases += linear.releases(learner, self._of_learner(problem, number), ratios=True)
            else:
                releases += table.releases(learner, self._of_learner(problem, number))
        return releases

    def fit(self, problem: Problem[Row], federation: Sites, *, findings: bool) -> Fit:
        """Cross-validation chooses among several learners. Odds ratios come from the logistic one, whichever wins."""
        best, aucs = selection.choose(self.learners, _trials(problem), self.folds, federation)
        ratios: FloatArray = np.zeros((0, 2))
        fitted = {}
        if findings and (plain := self.gives_ratios) is not None:
            logistic = self._of_learner(problem, plain)
            fitted[plain], ratios = linear.fit_with_ratios(self.learners[plain], logistic, federation)
        if best not in fitted:
            fitted[best] = table.fit(self.learners[best], self._of_learner(problem, best), federation)
        return Fit(weights=self.candidates.pack(best, fitted[best]), ratios=ratios, choice=aucs)

    def scoring(self, *, noisy: bool) -> Release[Row]:
        return self.candidates.scoring(f"{self.endpoint.name}: scores", self.example, noisy=noisy)

    def main_score(self, total: Total, *, with_error: bool = True) -> Score | None:
        return binary.auc(total)

    def scores(self, total: Total, weights: FloatArray) -> Scores:
        return binary.scores(total)

    def _of_learner(self, problem: Problem[Row], number: int) -> Problem[Row]:
        """Several learners share half of the budget, and their trials the other half."""
        if (count := len(self.learners)) == 1:
            return problem
        return replace(problem, name=f"{problem.name}: learner {number + 1}", share=problem.share / 2 / count)


def classifiers(settings: Settings) -> list[Classifier]:
    return [Classifier(settings, index) for index in range(len(settings.models))]


def _trials(problem: Problem[Row]) -> Problem[Row]:
    return replace(problem, share=problem.share / 2)
