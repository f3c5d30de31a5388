"""One model of a yes-no endpoint. `tabular.endpoints` takes each of a study's models through its course."""

from dataclasses import replace

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.federation.local import LocalFederation
from rtfed.federation.protocol import Sites
from rtfed.learners import linear, own, selection, table
from rtfed.learners.problem import Fitted, Footing, Problem
from rtfed.learners.validation import Validation
from rtfed.privacy.release import Release
from rtfed.tabular.models import Fit
from rtfed.tabular.rows import Row
from rtfed.tasks.outcome.features import examples, lots
from rtfed.tasks.outcome.settings import Settings


class Classifier:
    def __init__(self, settings: Settings, index: int) -> None:
        self.endpoint, analysis = settings.endpoints[index], settings.models[index]
        self.learners, self.folds = analysis.learners, analysis.folds
        self.candidates = selection.Candidates(self.learners, len(self.endpoint.inputs))
        self.weight_count = self.candidates.layout.size
        self.predict, self._by_centre = self.candidates.predict, settings.by_centre
        self.example, self._lot = examples(settings, self.endpoint), lots(settings)
        plain = [learner.is_plain_logistic for learner in self.learners]
        self.gives_ratios = plain.index(True) if any(plain) else None
        """The number of the first learner that is a plain logistic regression."""

    def releases(self, problem: Problem[Row], *, findings: bool) -> list[Release[Row]]:
        releases = selection.releases(self.learners, self._trials(problem), self.folds)
        for number, learner in enumerate(self.learners):
            if findings and number == self.gives_ratios:
                releases += linear.releases(learner, self._of_learner(problem, number), ratios=True)
            else:
                releases += table.releases(learner, self._of_learner(problem, number))
        return releases

    def fit(self, problem: Problem[Row], federation: Sites, *, findings: bool) -> Fit:
        """Cross-validation chooses among several learners. Odds ratios come from the logistic one, whichever wins."""
        best, aucs = selection.choose(self.learners, self._trials(problem), self.folds, federation)
        fitted = self._with_ratios(problem, federation) if findings else {}
        chosen = fitted.get(best) or table.fit_fully(self.learners[best], self._of_learner(problem, best), federation)
        weights = self.candidates.pack(best, chosen.weights)
        return _with_findings(Fit(weights=weights, choice=aucs, footing=np.array(chosen.footing)), fitted)

    def alone(self, problem: Problem[Row], local: LocalFederation[Row], *, findings: bool) -> Fit:
        weights, aucs = own.alone(self.candidates, self._dealt(problem), local, self.folds)
        return _with_findings(Fit(weights=weights, choice=aucs), self._with_ratios(problem, local) if findings else {})

    def adapted(
        self,
        shared: FloatArray,
        footing: Footing,
        alone: FloatArray,
        problem: Problem[Row],
        local: LocalFederation[Row],
        /,
    ) -> FloatArray:
        return own.adapted(self.candidates, shared, footing, alone, self._dealt(problem), local, self.folds)

    def validation(self, problem: Problem[Row]) -> Validation[Row]:
        return Validation(self.candidates, problem, by_site=self._by_centre)

    def name_of(self, problem: str, number: int) -> str:
        """Of the problem that this learner is fitted to."""
        return f"{problem}: learner {number + 1}" if len(self.learners) > 1 else problem

    def _with_ratios(self, problem: Problem[Row], federation: Sites) -> dict[int, Fitted]:
        """The learner that gives odds ratios, by its number, if there is one."""
        if (plain := self.gives_ratios) is None:
            return {}
        return {
            plain: linear.fit_fully(self.learners[plain], self._of_learner(problem, plain), federation, ratios=True)
        }

    def _dealt(self, problem: Problem[Row]) -> Problem[Row]:
        return replace(problem, lot=self._lot)

    def _trials(self, problem: Problem[Row]) -> Problem[Row]:
        return replace(self._dealt(problem), share=problem.share / 2)

    def _of_learner(self, problem: Problem[Row], number: int) -> Problem[Row]:
        """Several learners share half of the budget, and their trials the other half."""
        count = len(self.learners)
        share = problem.share / (2 * count if count > 1 else 1)
        return replace(self._dealt(problem), name=self.name_of(problem.name, number), share=share, tends_to_exact=True)


def classifiers(settings: Settings) -> list[Classifier]:
    return [Classifier(settings, index) for index in range(len(settings.models))]


def _with_findings(fit: Fit, with_ratios: dict[int, Fitted]) -> Fit:
    if (plain := next(iter(with_ratios.values()), None)) is None:
        return fit
    return replace(fit, ratios=plain.ratios, intercept=np.array([plain.intercept]), covariance=plain.covariance)
