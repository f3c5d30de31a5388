"""Scores a model on its held-out patients and, if it is linear, on its training patients as if each were left out."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Generic

from rtfed.arrays import FloatArray
from rtfed.federation.protocol import Sites, Total
from rtfed.learners import linear
from rtfed.learners.leaving_out import LeavingOut
from rtfed.learners.problem import Footing, Problem
from rtfed.learners.selection import Candidates
from rtfed.privacy.release import HELD_OUT, F, Release
from rtfed.schema.scores import Metric, Score, Scores
from rtfed.scores import binary, calibration, optimism
from rtfed.scores.groups import TRAINING_SHARE, Group, Scored, Scoring, Sums, pooled, summed


def scores_name(problem: str) -> str:
    return f"{problem}: scores"


def in_training(scores: str) -> str:
    return f"{scores} in training"


def at_a_site(metric: str) -> tuple[str, ...]:
    """The scores that are given for single sites."""
    return metric, calibration.SLOPE, calibration.RATIO, calibration.INTERCEPT


class Validator(ABC, Generic[F]):
    """For the model of a `problem`. With `by_site`, each site's own sums of its held-out patients are visible."""

    metric: Metric

    def __init__(
        self, problem: Problem[F], weight_count: int, leaving_out: LeavingOut[F] | None, *, by_site: bool
    ) -> None:
        self._problem, self._weight_count = problem, weight_count
        self._leaving_out, self._by_site = leaving_out, by_site
        self.training_share = TRAINING_SHARE if leaving_out else 0.0
        self.fitting = replace(problem, share=(1 - self.training_share) * problem.share)
        """The problem, with the share of the budget that is left for the fit."""

    def releases(self) -> list[Release[F]]:
        releases = self.held_out(noisy=self._problem.noisy).releases
        if leaving_out := self._leaving_out:
            releases += [*leaving_out.releases, *self._training(leaving_out).releases]
        return releases

    def score(self, weights: FloatArray, held_out: Sites, *, reported: bool = False) -> Scores:
        """On the held-out patients alone. If they are `reported`, nothing in them rests on fewer than five."""
        sums = summed(held_out, [(self.held_out(noisy=self._problem.noisy), weights)], self._guide)
        if self._problem.noisy and not sums.histogram.noise_sd:
            # A private model on patients at hand, in a simulation or at their own site: no need for coarse bins.
            sums = summed(held_out, [(self.held_out(noisy=False), weights)], self._guide)
        return self._with_sites(sums, weights, reported)

    def score_briefly(self, weights: FloatArray, held_out: Sites) -> Scores:
        """The exact metric of patients who are at hand."""
        total = held_out.sum(self.held_out(noisy=False).histogram, weights)
        main = self._metric(total)
        return {self.metric.name: main} if main else {}

    def validate(self, weights: FloatArray, footing: Footing, federation: Sites) -> Scores:
        """On all the patients that it can use, straight after the fit, as they may be reported."""
        groups: list[Group[F]] = [(self.held_out(noisy=self._problem.noisy), weights)]
        if leaving_out := self._leaving_out:
            parameters = partial(leaving_out.parameters, self._linear_weights(weights), footing, federation)
            groups.append((self._training(leaving_out), parameters))
        sums = summed(federation, groups, self._guide)
        scores = self._with_sites(sums, weights, reported=True)
        if not leaving_out or footing.step == 0:
            return scores
        if not self._problem.noisy:
            unmoved = leaving_out.parameters(self._linear_weights(weights), Footing(step=0.0), federation)
            as_fitted = pooled([sums.of_groups[0], federation.sum(self._training(leaving_out).histogram, unmoved)])
            scores = {**scores, **self._mended(scores, sums.histogram, as_fitted, weights, leaving_out.terms)}
        if not (main := scores.get(self.metric.name)):
            return scores
        names = scores.keys() & self._of_discrimination()
        return {**scores, **{name: optimism.widened(scores[name], main, leaving_out.terms) for name in names}}

    def held_out(self, *, noisy: bool) -> Scoring[F]:
        scored = self._scored(lambda weights, x, _: self._risk(weights, x))
        scoring = self._scoring(scores_name(self._problem.name), scored, parameters=self._weight_count, noisy=noisy)
        return scoring.planned(share=self._problem.share, parts=HELD_OUT, by_site=self._by_site)

    @abstractmethod
    def _metric(self, histogram: Total) -> Score | None: ...

    @abstractmethod
    def scores(self, sums: Sums, weights: FloatArray, *, reported: bool) -> Scores: ...

    @abstractmethod
    def _scoring(self, name: str, scored: Scored[F], *, parameters: int, noisy: bool) -> Scoring[F]: ...

    def _of_discrimination(self) -> set[str]:
        """The scores whose intervals must allow for the fit to the same patients."""
        return {self.metric.name, calibration.SLOPE}

    def _pairs(self, histogram: Total, weights: FloatArray) -> dict[str, optimism.Pairs]:
        """Of each score that compares pairs of patients, from exact sums. Only a model that leaves out needs them."""
        return {}

    @abstractmethod
    def _guide(self, histogram: Total) -> FloatArray: ...

    @abstractmethod
    def _risk(self, weights: FloatArray, x: FloatArray) -> float: ...

    @abstractmethod
    def _risk_left_out(self, leaving_out: LeavingOut[F], parameters: FloatArray, x: FloatArray, y: float) -> float: ...

    def _linear_weights(self, weights: FloatArray) -> FloatArray:
        return weights

    def _training(self, leaving_out: LeavingOut[F]) -> Scoring[F]:
        problem, scored = self._problem, self._scored(partial(self._risk_left_out, leaving_out))
        name = in_training(scores_name(problem.name))
        scoring = self._scoring(name, scored, parameters=leaving_out.layout.size, noisy=problem.noisy)
        planned = scoring.planned(share=self.training_share * problem.share, parts=problem.parts)
        # Without noise they are counted as if left out, and then as they were fitted.
        return planned if problem.noisy else Scoring(replace(planned.histogram, calls=2))

    def _mended(self, scores: Scores, left_out: Total, as_fitted: Total, weights: FloatArray, terms: int) -> Scores:
        apparent = self.scores(Sums(as_fitted), weights, reported=True)
        first, second = (self._pairs(histogram, weights) for histogram in (left_out, as_fitted))
        return {
            name: optimism.mended(scores[name], apparent[name], (first[name], second[name]), terms)
            for name in first.keys() & second.keys() & scores.keys() & apparent.keys()
        }

    def _scored(self, risk: Callable[[FloatArray, FloatArray, float], float]) -> Scored[F]:
        def scored(features: F, parameters: FloatArray) -> tuple[float, float] | None:
            example = self._problem.example(features)
            return example and (risk(parameters, *example), example[1])

        return scored

    def _with_sites(self, sums: Sums, weights: FloatArray, reported: bool) -> Scores:
        scores = dict(self.scores(sums, weights, reported=reported))
        for site, own in sums.by_site.items() if len(sums.by_site) > 1 else ():
            found = self.scores(own, weights, reported=reported)
            for name in filter(found.__contains__, at_a_site(self.metric.name)):
                scores[f"{name} at {site}"] = replace(found[name], curve=())
        return scores


class Validation(Validator[F]):
    """Of a classifier, whose weights are as `Candidates` packs them."""

    metric = binary.AUC

    def __init__(self, candidates: Candidates, problem: Problem[F], *, by_site: bool = False) -> None:
        (learner, *others), leaving_out, self._candidates = candidates.learners, None, candidates
        if learner.is_linear and not others:  # A choice among learners has no formula for leaving a patient out.
            weights, terms = linear.layout(learner, problem.inputs), linear.term_count(learner, problem.inputs) - 1
            leaving_out = LeavingOut(problem, learner, weights, terms, partial(linear.pull, learner, problem))
        super().__init__(problem, candidates.layout.size, leaving_out, by_site=by_site)

    def _metric(self, histogram: Total) -> Score | None:
        return binary.auc(histogram)

    def scores(self, sums: Sums, weights: FloatArray, *, reported: bool) -> Scores:
        scores = binary.scores_of(sums)
        return (binary.reportable(scores) if reported else scores) | binary.decision_curves(sums, reported=reported)

    def _scoring(self, name: str, scored: Scored[F], *, parameters: int, noisy: bool) -> Scoring[F]:
        return binary.scoring(name, scored, parameters=parameters, noisy=noisy)

    def _guide(self, histogram: Total) -> FloatArray:
        return binary.guide(histogram)

    def _pairs(self, histogram: Total, weights: FloatArray) -> dict[str, optimism.Pairs]:
        without, with_event = histogram.value.reshape(2, -1).round()
        return {self.metric.name: optimism.Pairs.of(with_event, without)}

    def _risk(self, weights: FloatArray, x: FloatArray) -> float:
        return float(self._candidates.predict(weights, x))

    def _risk_left_out(self, leaving_out: LeavingOut[F], parameters: FloatArray, x: FloatArray, y: float) -> float:
        return float(linear.probability(leaving_out.learner, leaving_out.margin(parameters, x, y)))

    def _linear_weights(self, weights: FloatArray) -> FloatArray:
        return self._candidates.chosen(weights)[1]
