"""The `[settings]` that the table tasks have in common, and what they mean for a study's columns."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, ClassVar, Self

import numpy as np
from pydantic import Field, model_validator

from rtfed.arrays import IntArray
from rtfed.dosimetry.metrics import metric_named
from rtfed.learners.encoding import Input, inputs_of
from rtfed.schema import units
from rtfed.schema.columns import Column, Label, TableSchema
from rtfed.schema.documents import Document
from rtfed.schema.study import MAX_SITES, Name
from rtfed.tabular.forms import Equation, Form, Knots, Spline, columns_of, form_of
from rtfed.tabular.imputing import Imputation

_DVH_SET = {
    **{f"D{percent}%": 100.0 for percent in (98, *range(95, 45, -5), 2)},
    **{f"V{gy}Gy": 100.0 for gy in range(80, 0, -5)},
    **{"max": 100.0, "min": 100.0, "mean": 100.0, "mean BED(10)": 200.0, "volume": 4000.0},
}
"""Each metric with the top of its range."""


class Columns(Document):
    """All that a patient's row depends on."""

    table: TableSchema = Field(default_factory=TableSchema)
    dvh_sets: tuple[Label, ...] = Field((), max_length=8)
    """Structures that each add 33 columns from the dose files."""

    @cached_property
    def columns(self) -> dict[str, Column]:
        """Those that a row holds, in its order: all but the dates."""
        columns = {name: column for name, column in self.table.columns.items() if column.type != "date"}
        for structure in self.dvh_sets:
            for text, top in _DVH_SET.items():
                metric = metric_named(name := f"{structure}:{text}")
                assert metric
                columns.setdefault(name, Column(type="number", unit=metric.units[0], range=(0.0, top), optional=True))
        return columns

    @cached_property
    def outcomes(self) -> frozenset[str]:
        return frozenset(self.table.columns.keys() - self.table.without_outcomes().columns.keys())

    @cached_property
    def sources(self) -> frozenset[str]:
        """The columns that others are worked out from."""
        return frozenset(source for column in self.table.columns.values() for source in column.sources)

    @cached_property
    def inputs(self) -> tuple[Input, ...]:
        """Of every column that could be a predictor."""
        known = {name: column for name, column in self.columns.items() if name not in self.outcomes}
        for name, column in known.items():
            if column.optional and not metric_named(name):
                known[name] = column.model_copy(update={"if_missing": "keep"})
        return inputs_of(known)

    def group_of(self, column: str) -> str:
        """The name under which a column is explained. Those that only stand for one DVH share it."""
        return column

    def position(self, name: str) -> int:
        return list(self.columns).index(name)

    def only(self, what: str, given: str | None, suitable: list[str], how: str) -> str:
        """The outcome column that the study names, or else the only one that could be meant."""
        suitable = [name for name in suitable if name in self.outcomes]
        if given is None and len(final := [name for name in suitable if name not in self.sources]) == 1:
            return final[0]
        if given not in suitable:
            there = f"Such columns are: {', '.join(suitable)}" if suitable else "The study has none"
            raise ValueError(f"{what} must name {how} that has outcome = true. {there}")
        return given

    def event_column(self, given: str | None) -> str:
        suitable = [name for name, column in self.columns.items() if column.type == "yes-no"]
        return self.only("event", given, suitable, "a yes-no column")

    def time_column(self, given: str | None) -> str:
        suitable = [name for name, column in self.columns.items() if units.convertible(column.unit, "days")]
        name = self.only("time", given, suitable, "a number of days, weeks, months or years")
        if not (bounds := self.columns[name].range) or bounds[0] < 0:
            raise ValueError(f"{name} is a time to an event, so its range cannot start below 0")
        return name

    @model_validator(mode="after")
    def _dvh_columns_can_be_computed(self) -> Self:
        ruled = {rule.column for rule in self.table.eligible}
        for name, column in self.columns.items():
            if metric := metric_named(name):
                if column.type != "number" or not any(units.convertible(column.unit, unit) for unit in metric.units):
                    raise ValueError(f'{name} must be a number, with a unit such as "{metric.units[0]}"')
                if column.optional and (column.fill is not None or name in ruled or name in self.sources):
                    raise ValueError(
                        f"{name} may come from the dose files, which are read after the table. So it can have no fill,"
                        " no rule of eligibility and no column worked out from it"
                    )
        return self


class TableSettings(Columns):
    noisy: bool = False
    """Whether the sites add noise."""

    by_centre: bool = False
    """Adds the table by centre, for which each site's own sums are visible."""
    count_left_out: bool = True
    """Counts by reason the patients who are left out, for the flow diagram. They bear a tenth of the study's cost."""


class Follow(Document):
    years: tuple[Annotated[float, Field(ge=0.01, le=50)], ...] = Field((1.0, 2.0, 5.0), min_length=1, max_length=8)
    """Those at which survival is stated."""
    horizon_years: float = Field(10.0, ge=0.01, le=50)
    """Curves and scores end here."""

    @model_validator(mode="after")
    def _years_rise(self) -> Self:
        if list(self.years) != sorted(set(self.years)) or self.years[-1] > self.horizon_years:
            raise ValueError("years must rise, and none may lie past horizon_years")
        return self


class Analysis(Document):
    """One model of one endpoint."""

    name: Name | None = None
    event: Label | None = None
    predictors: tuple[Label, ...] = ()
    """Columns, or "clinical" and "dvh" for all of that sort. By default both, less those that others are made from."""
    share: float = Field(1.0, gt=0, le=1000)
    """Its weight in the privacy budget, against the study's other models."""
    splines: dict[Label, Knots] = Field(default_factory=dict, max_length=20)
    """The numbers whose effect may bend, as restricted cubic splines."""
    interactions: tuple[tuple[Label, Label], ...] = Field((), max_length=50)
    """Pairs of predictors, each of which may change the other's effect."""
    equation: Equation | None = None
    """A published model, which is validated as it stands."""
    recalibrate: bool = False
    """Fits a new intercept or baseline to the published equation, and one factor for all its coefficients."""

    unpenalised: ClassVar[Mapping[str, object]] = {}
    """The task's keys for a fit without a penalty."""

    @model_validator(mode="before")
    @classmethod
    def _recalibration_has_no_penalty(cls, content: object) -> object:
        return {**cls.unpenalised, **content} if isinstance(content, dict) and content.get("equation") else content

    @model_validator(mode="after")
    def _equation_is_the_whole_form(self) -> Self:
        if self.equation and (self.predictors or self.interactions):
            raise ValueError("an equation names its own terms, so delete predictors and interactions")
        if self.recalibrate and not self.equation:
            raise ValueError("recalibrate needs an equation")
        return self


@dataclass(frozen=True, eq=False)
class Endpoint:
    """An analysis with its columns found."""

    name: str
    event: str
    time: str | None
    form: Form
    predictor_places: IntArray
    """Of its predictors among a row's inputs."""
    places: IntArray
    """Of its terms in a prepared row."""
    share: float
    is_fixed: bool
    """Whether it is a published equation that no patient here changes."""

    @property
    def predictors(self) -> tuple[Input, ...]:
        return self.form.predictors

    @property
    def inputs(self) -> tuple[Input, ...]:
        """Its terms, which are what its learner takes."""
        return self.form.terms


class EndpointSettings(TableSettings):
    models: tuple[Analysis, ...]
    """The first is the one that the arms are compared on."""
    final_fit: bool = False
    """Fits each model again on all patients, the held-out too. Ratios and predictions then come from that fit."""
    leave_one_site_out: int = Field(0, ge=0, le=MAX_SITES, strict=True)
    """The number of sites, to score each on a model fitted at the others. Each site's own sums are then visible."""
    findings: bool = True
    """False skips all that the held-out scores do not need. The budget for it is not spent on anything else."""
    impute: tuple[Label, ...] = Field((), max_length=20)
    """Predictors whose missing values are estimated from the other predictors."""

    def time_of(self, analysis: Analysis) -> str | None:
        return None

    @cached_property
    def endpoints(self) -> tuple[Endpoint, ...]:
        endpoints, whole, width = [], sum(analysis.share for analysis in self.models), len(self.inputs)
        for number, analysis in enumerate(self.models, 1):
            chosen = columns_of(analysis.equation, self.inputs) if analysis.equation else self._predictors(analysis)
            own = [
                place
                for place, item in enumerate(self.inputs)
                if item.column in chosen and not (item.missing and item.column in self.impute)
            ]
            predictors = [self.inputs[place] for place in own]
            form = form_of(predictors, analysis.splines, analysis.interactions, analysis.equation)
            added, width = range(width, width + len(form.added)), width + len(form.added)
            endpoint = Endpoint(
                name=analysis.name or (f"model-{number}" if len(self.models) > 1 else "model"),
                event=self.event_column(analysis.event),
                time=self.time_of(analysis),
                form=form,
                predictor_places=np.array(own),
                places=np.array(added if analysis.equation else [*own, *added]),
                share=analysis.share / whole,
                is_fixed=bool(analysis.equation) and not analysis.recalibrate,
            )
            endpoints.append(endpoint)
        if len({endpoint.name for endpoint in endpoints}) < len(endpoints):
            raise ValueError("two models have the same name")
        return tuple(endpoints)

    @cached_property
    def predictor_columns(self) -> tuple[str, ...]:
        """Of all the models."""
        return tuple(dict.fromkeys(item.column for endpoint in self.endpoints for item in endpoint.predictors))

    @cached_property
    def predictor_places(self) -> IntArray:
        """Of all their inputs in a row."""
        return np.flatnonzero([item.column in self.predictor_columns for item in self.inputs])

    @cached_property
    def numbers(self) -> tuple[Input, ...]:
        """Among the predictors."""
        return tuple(item for item in self.inputs if item.level is None and item.column in self.predictor_columns)

    @cached_property
    def gaps(self) -> IntArray:
        """(2, number): for each of those that may be missing, its place in a row and that of its mark."""
        marks = {item.column: place for place, item in enumerate(self.inputs) if item.missing}
        pairs = [(self.inputs.index(item), marks[item.column]) for item in self.numbers if item.column in marks]
        return np.array(pairs, dtype=np.intp).reshape(-1, 2).T

    @cached_property
    def imputations(self) -> tuple[Imputation, ...]:
        inputs = tuple(self.inputs[place] for place in self.predictor_places)
        return tuple(Imputation(name, inputs) for name in dict.fromkeys(self.impute))

    @cached_property
    def open_splines(self) -> tuple[tuple[Input, Spline], ...]:
        """Those whose knots are left to the patients, each with its number."""
        forms = [endpoint.form for endpoint in self.endpoints]
        return tuple((form.predictors[s.predictor], s) for form in forms for s in form.splines if not s.knots)

    @cached_property
    def prepares(self) -> bool:
        """Whether a row needs more than its declared ranges to be fit for the models."""
        return bool(self.gaps.size or self.impute or any(endpoint.form.added for endpoint in self.endpoints))

    def _predictors(self, analysis: Analysis) -> set[str]:
        usual = [name for name in self.columns if name not in self.outcomes and name not in self.sources]
        chosen: set[str] = set()
        for name in dict.fromkeys(analysis.predictors or ("clinical", "dvh")):
            if name in self.outcomes:
                raise ValueError(f"{name} is known only afterwards, so it cannot be a predictor")
            if name in self.columns:
                chosen.add(name)
            elif name in ("clinical", "dvh"):
                chosen.update(other for other in usual if bool(metric_named(other)) == (name == "dvh"))
            else:
                raise ValueError(f'the predictor "{name}" is not among the numbers, categories and yes-no columns')
        return chosen

    @model_validator(mode="after")
    def _models_fit_the_columns(self) -> Self:
        if "table" in self.model_fields_set and not self.endpoints:  # A task's defaults have no table yet.
            raise ValueError("a study needs at least one model")
        for name in self.impute:
            if name not in self.predictor_columns:
                raise ValueError(f'impute names "{name}", which is no model\'s predictor')
            if not any(item.missing and item.column == name for item in self.inputs):
                raise ValueError(f'{name} is imputed, so its column needs if_missing = "keep", and no fill')
        return self
