"""A model of `outcome` or `survival` as a scikit-learn estimator, which takes a DataFrame."""

from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin

from rtfed.arrays import FloatArray, IntArray
from rtfed.errors import InputError
from rtfed.events import say
from rtfed.readers.tables.clinical import read_clinical, refuse_doubted
from rtfed.readers.tables.frames import table_of
from rtfed.schema.cohort_settings import CohortSettings
from rtfed.schema.patient import Patient, Unusable
from rtfed.studies.model_file import ModelFile
from rtfed.tabular.endpoints import EndpointTask
from rtfed.tabular.models import Method, with_weights
from rtfed.tabular.preparing import Preparation
from rtfed.tabular.ranges import Extrapolation
from rtfed.tabular.rows import Row
from rtfed.tabular.settings import EndpointSettings

_ADVICE = "Mend that row, or leave it out."


class TableEstimator(BaseEstimator):  # type: ignore[misc]
    """It is fitted already, so `fit` changes nothing, as with scikit-learn's `FrozenEstimator`."""

    def __init__(self, file: ModelFile, name: str) -> None:
        self.file, self.name = file, name

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_clone__(self) -> Self:
        return self

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.file.card.task} {self.file.weights_sha256[:12]}, {self.name!r})"

    def fit(self, frame: pd.DataFrame, outcomes: object = None) -> Self:
        return self

    @property
    def feature_names_in_(self) -> Any:
        """The study's names for the columns that it reads."""
        columns = self.file.card.study.table.without_outcomes().columns
        return np.array([name for name, column in columns.items() if not column.sources], dtype=object)

    def _read(self, frame: pd.DataFrame) -> tuple[Any, FloatArray, FloatArray]:
        """The model's method and weights, and its terms for each row. Rows are read as they would be from a file."""
        if not isinstance(frame, pd.DataFrame):
            raise InputError(f"Give a DataFrame with the columns {', '.join(self.feature_names_in_)}.")
        task, settings, model = self.file.task, self.file.settings, self.file.model
        assert isinstance(task, EndpointTask)
        models: list[tuple[Method, FloatArray]] = with_weights(task.methods(settings), model.weights)
        method, weights = next(pair for pair in models if pair[0].endpoint.name == self.name)
        rows, outside = _rows(frame, task, settings), Extrapolation(settings, model)
        if beyond := [(label, found) for label, row in zip(frame.index, rows, strict=True) if (found := outside(row))]:
            label, (first, *_) = beyond[0]
            say(f"{len(beyond)} of the {len(rows)} rows lie outside what the model has seen. In row {label}, {first}.")
        prepare, places = Preparation(settings, model.preparation), method.endpoint.places
        return method, weights, np.reshape([prepare(row).x[places] for row in rows], (-1, len(places)))


class RiskEstimator(ClassifierMixin, TableEstimator):  # type: ignore[misc]
    """Of a yes-no endpoint."""

    @property
    def classes_(self) -> IntArray:
        return np.array([0, 1])

    def predict_proba(self, frame: pd.DataFrame) -> FloatArray:
        """(row, 2): the chance of no event, and of the event."""
        method, weights, terms = self._read(frame)
        risk = method.predict(weights, terms)
        return np.column_stack([1 - risk, risk])

    def predict(self, frame: pd.DataFrame) -> IntArray:
        """1 where the risk is above a half."""
        return np.asarray(self.predict_proba(frame).argmax(axis=1))


class SurvivalEstimator(TableEstimator):
    """Of a time to an event."""

    def predict(self, frame: pd.DataFrame) -> FloatArray:
        """The restricted mean survival in days, as in `predictions.csv`."""
        method, weights, terms = self._read(frame)
        return np.asarray(method.predict(weights, terms))

    def predict_survival(self, frame: pd.DataFrame, days: ArrayLike) -> FloatArray:
        """(row, time): the chance of being free of the event, and of any that competes. NaN past the follow-up."""
        return self._curves("survival", frame, days)

    def predict_risk(self, frame: pd.DataFrame, days: ArrayLike) -> FloatArray:
        """(row, time): the absolute risk of the event, which allows for any that competes."""
        return np.asarray(self._curves("incidence", frame, days)[0])

    def _curves(self, kind: str, frame: pd.DataFrame, days: ArrayLike) -> FloatArray:
        method, weights, terms = self._read(frame)
        if not hasattr(method.regression, kind):
            raise InputError("A support-vector regression predicts a time, and no curve.")
        return np.asarray(getattr(method.regression, kind)(weights, terms, np.atleast_1d(np.asarray(days, float))))


def estimator_of(file: ModelFile, name: str | None) -> RiskEstimator | SurvivalEstimator:
    if not isinstance(file.task, EndpointTask):
        raise InputError(f'Only models of outcome and survival are estimators, and this is of "{file.card.task}".')
    endpoints = {endpoint.name: endpoint for endpoint in file.settings.endpoints}
    if (name := name or next(iter(endpoints))) not in endpoints:
        raise InputError(f'The file has no model "{name}". It has: {", ".join(endpoints)}.')
    return SurvivalEstimator(file, name) if endpoints[name].time else RiskEstimator(file, name)


def _rows(frame: pd.DataFrame, task: EndpointTask[Any], settings: EndpointSettings) -> list[Row]:
    schema = settings.table.without_outcomes()
    read = read_clinical(table_of(frame), schema, CohortSettings())
    try:
        refuse_doubted(read.values())
    except InputError as error:
        raise InputError(f'{error} In a DataFrame, say it in the column\'s name, as in "V20 (%)".') from None
    rows = []
    for label, clinical in zip(frame.index, read.values(), strict=True):
        if clinical.faults:
            raise InputError(f"{clinical.faults[0]} Its index is {label!r}. {_ADVICE}")
        try:
            rows.append(task.features(Patient(str(label), clinical=clinical.values), settings, labelled=False))
        except Unusable as error:
            raise InputError(f"The DataFrame's row with the index {label!r}: {error} {_ADVICE}") from None
    return rows
