"""The course of a study of endpoints: fit each model, score it, and if asked refit on all and leave out each site."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import fields, replace

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.dosimetry.metrics import metric_named
from rtfed.federation.forecast import Design
from rtfed.federation.local import LocalFederation
from rtfed.federation.protocol import Sites
from rtfed.learners.problem import Footing, Problem
from rtfed.learners.validation import Validator
from rtfed.privacy.limits import check_count
from rtfed.privacy.release import Release
from rtfed.schema.patient import Patient, Unusable
from rtfed.schema.scores import Score, Scores
from rtfed.tabular import left_out
from rtfed.tabular.describing import DescribingTask, S
from rtfed.tabular.models import Fit, Method, Model, problem_of, suffix, validation_of, with_weights
from rtfed.tabular.rows import Row, column_notices, row_of
from rtfed.tabular.settings import Columns, Endpoint, EndpointSettings

_FEW_EVENTS = 5
_FINAL = "all patients"


def fit_of_ratios(settings: EndpointSettings, design: Design) -> tuple[str, float]:
    """The name of the problem that gives the first model's ratios, and its patients."""
    name = settings.endpoints[0].name
    return (f"{name}, {_FINAL}", design.training + design.held_out) if settings.final_fit else (name, design.training)


class EndpointTask(DescribingTask[S]):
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
        releases = self.patient_releases(settings)
        for method in self.methods(settings):
            validation = validation_of(method, settings)
            releases += [*method.releases(validation.fitting, findings=not settings.final_fit), *validation.releases()]
            if settings.final_fit:
                releases += method.releases(problem_of(method, _FINAL, noisy=settings.noisy), findings=True)
            releases += left_out.releases(method, settings)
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
            own, problem = alone.scored_weights[index, : method.weight_count], problem_of(method, noisy=False)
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

    def _fit(self, federation: Sites, settings: S, fit_one: Callable[[Method, Problem[Row], bool], Fit]) -> Model:
        """`fit_one` takes a method, its problem, and whether findings are wanted."""
        patients = self.patients_of(federation, settings)
        scored, fits, at_sites = [], [], []
        for method in self.methods(settings):
            fit = fit_one(method, validation_of(method, settings).fitting, settings.findings and not settings.final_fit)
            scored.append(fit.weights)
            if settings.findings and settings.final_fit:
                fit = replace(
                    fit_one(method, problem_of(method, _FINAL, noisy=settings.noisy), True), footing=fit.footing
                )
            fits.append(fit)
            at_sites.append(left_out.measure(method, settings, federation, patients.centre_names))
        stacked = {part.name: _stacked([getattr(fit, part.name) for fit in fits]) for part in fields(Fit)}
        stacked |= {"scored_weights": _stacked(scored), "left_out_scores": _stacked(at_sites)}
        return Model(**(vars(patients) | stacked))

    def _of_each(
        self, model: Model, settings: S, scores_by: Callable[[Validator[Row], FloatArray, Footing], Scores]
    ) -> Scores:
        scores: dict[str, Score] = {}
        for index, (method, weights) in enumerate(with_weights(self.methods(settings), model.scored_weights)):
            found = scores_by(validation_of(method, settings), weights, model.footing_of(index))
            scores |= {name + suffix(settings, index): score for name, score in found.items()}
        return scores


class _Needs(Columns):
    predictors: tuple[str, ...]
    outcomes_used: tuple[tuple[str, str | None], ...]


def _predictors(settings: EndpointSettings) -> tuple[str, ...]:
    return tuple(dict.fromkeys(item.column for endpoint in settings.endpoints for item in endpoint.inputs))


def _has_outcome(row: Row, declared: Columns, endpoint: Endpoint) -> bool:
    return not any(math.isnan(row.values[declared.position(name)]) for name in (endpoint.event, endpoint.time) if name)


def _stacked(arrays: Sequence[FloatArray]) -> FloatArray:
    stack = np.full((len(arrays), *np.max([array.shape for array in arrays], axis=0)), np.nan)
    for layer, array in zip(stack, arrays, strict=True):
        layer[tuple(map(slice, array.shape))] = array
    return stack
