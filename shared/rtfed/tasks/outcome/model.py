"""One model of a yes-no endpoint. `tabular.endpoints` takes each of a study's models through its course."""

from dataclasses import replace

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.federation.local import LocalFederation
from rtfed.federation.protocol import Sites
from rtfed.learners import linear, lkb_exact, lkb_noisy, own, selection, table
from rtfed.learners.lkb_validation import LkbValidation
from rtfed.learners.problem import Fitted, Footing, Problem
from rtfed.learners.validation import Validation
from rtfed.privacy.release import Release
from rtfed.tabular.models import Fit
from rtfed.tabular.rows import Row
from rtfed.tasks.outcome.features import doses_of, examples, lots
from rtfed.tasks.outcome.settings import Settings


class Classifier:
    def __init__(self, settings: Settings, index: int) -> None:
        self.endpoint, analysis = settings.endpoints[index], settings.models[index]
        self.learners, self.folds = analysis.learners, analysis.folds
        self.candidates = selection.Candidates(self.learners, len(self.endpoint.inputs))
        self.weight_count = self.candidates.layout.size
        self._by_centre = settings.by_centre
        self.example, self._lot = examples(settings, self.endpoint), lots(settings)
        plain = [learner.is_plain_logistic for learner in self.learners]
        self.gives_ratios = plain.index(True) if any(plain) else None
        """The number of the first learner that is a plain logistic regression."""

    def predict(self, weights: FloatArray, x: FloatArray, /) -> FloatArray:
        return self.candidates.predict(weights, x)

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

    def label(self, weights: FloatArray) -> str:
        return self.candidates.chosen(weights)[0].label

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


class LkbModel(Classifier):
    """It takes the place of the learners. Its `Fit.choice` is `lkb_profile.FINDINGS`."""

    def __init__(self, settings: Settings, index: int) -> None:
        super().__init__(settings, index)
        lkb = settings.models[index].lkb
        assert lkb
        self.lkb, self.doses = lkb, doses_of(self.endpoint, settings.lkb_columns(lkb))
        self.weight_count, self.gives_ratios = self.doses.layout.size, None

    def predict(self, weights: FloatArray, x: FloatArray, /) -> FloatArray:
        return self.doses.predict(weights, x)

    def releases(self, problem: Problem[Row], *, findings: bool) -> list[Release[Row]]:
        if problem.noisy:
            return lkb_noisy.releases(self.doses, problem, findings=findings)
        return [lkb_exact.release(self.doses, problem)]

    def fit(self, problem: Problem[Row], federation: Sites, *, findings: bool) -> Fit:
        fit = lkb_noisy.fit if problem.noisy else lkb_exact.fit
        fitted, found = fit(self.doses, problem, federation, findings=findings)
        return Fit(weights=fitted.weights, choice=found, footing=np.array(fitted.footing))

    def alone(self, problem: Problem[Row], local: LocalFederation[Row], *, findings: bool) -> Fit:
        found = lkb_exact.fit(self.doses, problem, local, findings=True)[1] if findings else np.zeros(0)
        return Fit(weights=lkb_exact.fit_own(self.doses, problem, local), choice=found)

    def adapted(
        self,
        shared: FloatArray,
        footing: Footing,
        alone: FloatArray,
        problem: Problem[Row],
        local: LocalFederation[Row],
        /,
    ) -> FloatArray:
        return lkb_exact.fit_own(self.doses, problem, local, Fitted(shared, footing))

    def validation(self, problem: Problem[Row]) -> Validation[Row]:
        return LkbValidation(self.doses, problem, by_site=self._by_centre)

    def label(self, weights: FloatArray) -> str:
        return "Lyman-Kutcher-Burman"


def classifiers(settings: Settings) -> list[Classifier]:
    return [
        (LkbModel if analysis.lkb else Classifier)(settings, index) for index, analysis in enumerate(settings.models)
    ]


def _with_findings(fit: Fit, with_ratios: dict[int, Fitted]) -> Fit:
    if (plain := next(iter(with_ratios.values()), None)) is None:
        return fit
    return replace(fit, ratios=plain.ratios, intercept=np.array([plain.intercept]), covariance=plain.covariance)
