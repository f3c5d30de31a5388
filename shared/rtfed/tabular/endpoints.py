"""The course of a study of endpoints: fit each model, score it, and if asked refit on all and leave out each site."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import Protocol, TypeVar

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.dosimetry.metrics import metric_named
from rtfed.federation.forecast import Design
from rtfed.federation.local import LocalFederation
from rtfed.federation.protocol import Sites
from rtfed.federation.task import StandardTask
from rtfed.learners.encoding import indicators
from rtfed.learners.problem import Example, Footing, Problem
from rtfed.learners.validation import Validator
from rtfed.privacy.limits import check_count
from rtfed.privacy.release import EVERYONE, TRAINING, Release
from rtfed.schema.patient import Patient, Unusable
from rtfed.schema.scores import Score, Scores
from rtfed.scores.groups import Sums
from rtfed.tabular import summary
from rtfed.tabular.other_sites import OtherSites, by_site
from rtfed.tabular.rows import Row, column_notices, row_of
from rtfed.tabular.settings import Columns, Endpoint, EndpointSettings

S = TypeVar("S", bound=EndpointSettings)

_SUMMARY_SHARE = 0.05
_SITE_SCORES_SHARE = 0.2
_FEW_EVENTS = 5
_FINAL, _OTHERS = "all patients", "other sites"


@dataclass(frozen=True, eq=False, kw_only=True)
class Fit:
    """One model. What does not apply to it is empty."""

    weights: FloatArray
    ratios: FloatArray = field(default_factory=partial(np.zeros, (0, 2)))
    """(input, 2): the log ratio for a unit of the input, and its standard error. Without an error it is shrunk."""
    choice: FloatArray = field(default_factory=partial(np.zeros, 0))
    """Each learner's AUC in cross-validation, or what the search over an SVR found."""
    curve: FloatArray = field(default_factory=partial(np.zeros, 0))
    """The Kaplan-Meier counts and their noise."""
    proportional_p: FloatArray = field(default_factory=partial(np.zeros, 0))
    baselines: FloatArray = field(default_factory=partial(np.zeros, (0, 0)))
    """(centre, interval)."""
    spans: FloatArray = field(default_factory=partial(np.zeros, (0, 2)))
    """The range of each what-if column that training saw."""
    footing: FloatArray = field(default_factory=partial(np.zeros, 0))
    """The `Footing` of the fit on the training patients."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Model(summary.Summary, Fit):
    """Each field of `Fit` has a first axis for the study's models, and NaN where one is shorter than another."""

    scored_weights: FloatArray
    """Those of the training patients alone. They differ from `weights` after a final fit."""
    left_out_scores: FloatArray
    """(model, centre, 2): the score of a fit at the other sites, and its standard error."""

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


def fit_of_ratios(settings: EndpointSettings, design: Design) -> tuple[str, float]:
    """The name of the problem that gives the first model's ratios, and its patients."""
    name = settings.endpoints[0].name
    return (f"{name}, {_FINAL}", design.training + design.held_out) if settings.final_fit else (name, design.training)


def with_weights(methods: Sequence[M], stacked: FloatArray) -> list[tuple[M, FloatArray]]:
    """Each method with its row of a `Model`'s weights, less the padding."""
    return [(method, row[: method.weight_count]) for method, row in zip(methods, stacked, strict=True)]


class EndpointTask(StandardTask[S, Row, Model]):
    features_type = Row
    model_type = Model
    validates_on_all = True
    for_scores = {"findings": False}  # noqa: RUF012

    @abstractmethod
    def methods(self, settings: S) -> Sequence[Method]: ...

    def reads(self, settings: S) -> list[str]:
        computed = [name for name, column in settings.columns.items() if column.optional and metric_named(name)]
        doses = [f"From the dose files, where the table lacks them: {', '.join(computed)}"] if computed else []
        return [f"The clinical columns: {', '.join(settings.table.columns)}", *doses]

    def feature_settings(self, settings: S) -> Columns:
        return _Needs(
            table=settings.table,
            dvh_sets=settings.dvh_sets,
            predictors=_predictors(settings),
            outcomes_used=tuple((endpoint.event, endpoint.time) for endpoint in settings.endpoints),
        )

    def features(self, patient: Patient, settings: S, /, *, labelled: bool) -> Row:
        row = row_of(patient, settings, needed=frozenset(_predictors(settings)))
        if labelled and not any(_has_outcome(row, settings, endpoint) for endpoint in settings.endpoints):
            raise Unusable("the outcome is missing.")
        return row

    def notices(self, patients: Sequence[Row], settings: S) -> list[str]:
        notices = []
        for event in dict.fromkeys(endpoint.event for endpoint in settings.endpoints):
            values = np.array([row.values[settings.position(event)] for row in patients])
            events, others = int((values == 1).sum()), int((values == 0).sum())
            if not events + others:
                notices.append(f"{event} is missing for every patient here, so they take no part in its models.")
            elif events < _FEW_EVENTS or (not others and not settings.endpoints[0].time):
                notices.append(
                    f"{event} is yes for {events or 'none'} of the {events + others} patients here. If that is a fault"
                    " of the table, mend it first. If not, they rightly count towards the shared model, but this"
                    " site's own model and scores will say little or nothing."
                )
        return [*notices, *column_notices(patients, settings, _predictors(settings))]

    def releases(self, settings: S) -> list[Release[Row]]:
        releases = [self._summary(settings)]
        for method in self.methods(settings):
            validation = _validation(method, settings)
            releases += [*method.releases(validation.fitting, findings=not settings.final_fit), *validation.releases()]
            if settings.final_fit:
                releases += method.releases(_problem(method, _FINAL, noisy=settings.noisy), findings=True)
            if sites := settings.leave_one_site_out:
                others = _problem(method, _OTHERS, noisy=settings.noisy)
                needed = [*method.releases(others, findings=False), _site_scoring(method, settings)]
                releases += [by_site(release, times=sites) for release in needed]
            check_count(releases)
        return releases

    def trains_on_all(self, settings: S) -> bool:
        return settings.final_fit

    def fit(self, federation: Sites, settings: S) -> Model:
        return self._fit(
            federation, settings, lambda method, problem, findings: method.fit(problem, federation, findings=findings)
        )

    def alone(self, local: LocalFederation[Row], settings: S, /) -> Model:
        return self._fit(
            local, settings, lambda method, problem, findings: method.alone(problem, local, findings=findings)
        )

    def adapted(self, shared: Model, alone: Model, local: LocalFederation[Row], settings: S, /) -> Model:
        """From the weights that have not seen the site's held-out patients, so that those can still score it."""
        tuned = []
        for index, (method, start) in enumerate(with_weights(self.methods(settings), shared.scored_weights)):
            own, problem = alone.scored_weights[index, : method.weight_count], _problem(method, noisy=False)
            tuned.append(method.adapted(start, shared.footing_of(index), own, problem, local))
        return replace(shared, weights=_stacked(tuned), scored_weights=_stacked(tuned))

    def adapt(self, model: Model, local: Sites, settings: S) -> Model:
        assert isinstance(local, LocalFederation)
        return self.adapted(model, self.alone(local, settings), local, settings)

    def score(self, model: Model, held_out: Sites, settings: S) -> Scores:
        return self._of_each(model, settings, lambda validation, weights, _: validation.score(weights, held_out))

    def score_briefly(self, model: Model, held_out: Sites, settings: S) -> Scores:
        """Exact, whatever the settings. So that models can be compared, it has each one's metric."""
        return self._of_each(
            model, settings, lambda validation, weights, _: validation.score_briefly(weights, held_out)
        )

    def evaluate(self, model: Model, federation: Sites, settings: S, /) -> Scores:
        return self._of_each(
            model, settings, lambda validation, weights, _: validation.score(weights, federation, reported=True)
        )

    def validate(self, model: Model, federation: Sites, settings: S, /) -> Scores:
        return self._of_each(
            model, settings, lambda validation, weights, footing: validation.validate(weights, footing, federation)
        )

    def shows_centres(self, settings: S) -> bool:
        return settings.by_centre or settings.leave_one_site_out > 0

    def _fit(self, federation: Sites, settings: S, fit_one: Callable[[Method, Problem[Row], bool], Fit]) -> Model:
        """`fit_one` takes a method, its problem, and whether findings are wanted."""
        patients = summary.measure(federation, self._summary(settings))
        scored, fits, left_out = [], [], []
        for method in self.methods(settings):
            fit = fit_one(method, _validation(method, settings).fitting, settings.findings and not settings.final_fit)
            scored.append(fit.weights)
            if settings.findings and settings.final_fit:
                fit = replace(
                    fit_one(method, _problem(method, _FINAL, noisy=settings.noisy), True), footing=fit.footing
                )
            fits.append(fit)
            sites = patients.centre_names if settings.findings and len(patients.centre_names) > 1 else []
            scores = [_left_out(method, settings, federation, site) for site in sites[: settings.leave_one_site_out]]
            left_out.append(np.reshape(scores, (-1, 2)))
        stacked = {part.name: _stacked([getattr(fit, part.name) for fit in fits]) for part in fields(Fit)}
        stacked |= {"scored_weights": _stacked(scored), "left_out_scores": _stacked(left_out)}
        return Model(patients.centres, patients.sums, patients.sums_noise_sd, **stacked)

    def _of_each(
        self, model: Model, settings: S, scores_by: Callable[[Validator[Row], FloatArray, Footing], Scores]
    ) -> Scores:
        scores: dict[str, Score] = {}
        for index, (method, weights) in enumerate(with_weights(self.methods(settings), model.scored_weights)):
            found = scores_by(_validation(method, settings), weights, model.footing_of(index))
            scores |= {name + suffix(settings, index): score for name, score in found.items()}
        return scores

    def _summary(self, settings: S) -> Release[Row]:
        share = _SUMMARY_SHARE * (4 if settings.by_centre else 1)
        return summary.release(settings, share=share, by_site=self.shows_centres(settings))


class _Needs(Columns):
    predictors: tuple[str, ...]
    outcomes_used: tuple[tuple[str, str | None], ...]


def _predictors(settings: EndpointSettings) -> tuple[str, ...]:
    return tuple(dict.fromkeys(item.column for endpoint in settings.endpoints for item in endpoint.inputs))


def _has_outcome(row: Row, declared: Columns, endpoint: Endpoint) -> bool:
    return not any(math.isnan(row.values[declared.position(name)]) for name in (endpoint.event, endpoint.time) if name)


def _problem(method: Method, purpose: str = "", *, noisy: bool) -> Problem[Row]:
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


def _validation(method: Method, settings: EndpointSettings) -> Validator[Row]:
    return method.validation(_problem(method, noisy=settings.noisy))


def _site_scoring(method: Method, settings: EndpointSettings) -> Release[Row]:
    name, share = f"{method.endpoint.name}, {_OTHERS}: scores", _SITE_SCORES_SHARE * method.endpoint.share
    histogram = _validation(method, settings).held_out(noisy=settings.noisy).histogram
    return replace(histogram, name=name, share=share, parts=EVERYONE, by_site=True)


def _left_out(method: Method, settings: EndpointSettings, federation: Sites, site: str) -> tuple[float, float]:
    fit = method.fit(_problem(method, _OTHERS, noisy=settings.noisy), OtherSites(federation, site), findings=False)
    total = federation.sum_by_site(_site_scoring(method, settings), fit.weights)[site]
    validation = _validation(method, settings)
    main = validation.scores(Sums(total), fit.weights, reported=True).get(validation.metric.name)
    return (main.value, main.error) if main and main.error is not None else (math.nan, math.nan)


def _stacked(arrays: Sequence[FloatArray]) -> FloatArray:
    stack = np.full((len(arrays), *np.max([array.shape for array in arrays], axis=0)), np.nan)
    for layer, array in zip(stack, arrays, strict=True):
        layer[tuple(map(slice, array.shape))] = array
    return stack
