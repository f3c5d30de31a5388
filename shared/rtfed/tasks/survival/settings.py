"""The `[settings]` of a survival study."""

from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from rtfed.dosimetry.metrics import metric_named
from rtfed.learners.genetic import Search
from rtfed.learners.problem import Learner
from rtfed.schema import units
from rtfed.schema.columns import Label
from rtfed.tabular import times
from rtfed.tabular.settings import Analysis, Endpoint, EndpointSettings, Follow


def _listed(given: object) -> object:
    return given if isinstance(given, list | tuple) else [given]


class SurvivalAnalysis(Analysis):
    unpenalised: ClassVar[Mapping[str, object]] = {"penalty": 0}

    time: Label | None = None
    level: Label | None = None
    """The event, if its column is a category."""
    competing: Annotated[tuple[Label, ...], BeforeValidator(_listed), Field(max_length=20)] = ()
    """Events after which this one cannot occur: other levels of that category, or else yes-no columns."""
    method: Literal["hazard", "svr"] = "hazard"
    """`svr` is an RBF support-vector regression of the time, on the patients who had the event."""
    baseline: Literal["common", "centre"] = "common"
    """A baseline hazard for each centre needs exact sums, and makes each site's own visible."""
    penalty: float = Field(5.0, ge=0, le=1e9)
    l1_ratio: float = Field(0.0, ge=0, le=1)
    steps: int = Field(30, ge=2, le=1000, strict=True)
    search: Search = Search()
    """For `svr`, without noise."""

    @property
    def learner(self) -> Learner:
        return Learner(kind="svr", kernel="rbf", penalty=self.penalty, l1_ratio=self.l1_ratio, steps=self.steps)

    @model_validator(mode="after")
    def _baseline_has_a_hazard(self) -> Self:
        if self.method == "svr" and self.baseline == "centre":
            raise ValueError('baseline belongs to the method "hazard"')
        if self.method == "svr" and self.competing:
            raise ValueError('competing belongs to the method "hazard"')
        return self


class Settings(EndpointSettings, Follow):
    models: tuple[SurvivalAnalysis, ...] = Field((SurvivalAnalysis(),), max_length=20)
    intervals: int = Field(24, ge=2, le=100, strict=True)
    """Of the baseline hazard. They are short at first and grow longer."""
    at_years: float | None = None
    """Of `years`, the time of the decision curve, and of the risk that orders the patients if an event competes. By
    default the last that the patients allow."""
    what_if: Annotated[tuple[Label, ...], Field(max_length=4)] | None = None
    """Numbers that `predict` varies. By default, a clinical predictor in Gy and one with "duration" in its name."""

    def time_of(self, analysis: Analysis) -> str:
        assert isinstance(analysis, SurvivalAnalysis)
        return self.time_column(analysis.time)

    def event_column(self, given: str | None) -> str:
        return times.event_column(self, given)

    @cached_property
    def endings(self) -> tuple[times.Ending, ...]:
        return tuple(
            times.Ending(self, self.time_of(model), self.event_column(model.event), model.level, model.competing)
            for model in self.models
        )

    def is_dose(self, name: str) -> bool:
        return units.convertible(self.columns[name].unit, "Gy")

    def varied(self, endpoint: Endpoint) -> tuple[str, ...]:
        if self.what_if is not None:
            return self.what_if
        numbers = [item.column for item in endpoint.predictors if not item.level and not metric_named(item.column)]
        return (*[name for name in numbers if self.is_dose(name)][:1], *[n for n in numbers if "duration" in n][:1])

    @model_validator(mode="after")
    def _events_and_times_are_clear(self) -> Self:
        if self.at_years is not None and self.at_years not in self.years:
            raise ValueError("at_years must be one of years")
        if "table" in self.model_fields_set:  # A task's defaults have no table yet.
            _ = self.endings
        return self

    @model_validator(mode="after")
    def _what_if_names_numbers(self) -> Self:
        for name in self.what_if or ():
            if name not in self.columns or not self.columns[name].range or name in self.outcomes:
                raise ValueError(f'what_if names "{name}", which is not a number that is known before treatment ends')
        return self
