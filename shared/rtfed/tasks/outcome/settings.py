"""The `[settings]` of an outcome study."""

from collections.abc import Mapping
from functools import cached_property
from typing import ClassVar, Self

from pydantic import Field, model_validator

from rtfed.dosimetry.metrics import metric_named
from rtfed.learners.lkb import EXPONENTS
from rtfed.learners.problem import Learner
from rtfed.learners.selection import Classifiers
from rtfed.schema import units
from rtfed.schema.columns import Column, Label
from rtfed.schema.documents import Document
from rtfed.tabular.settings import Analysis, Columns, EndpointSettings

_HIGHEST_GY, _HIGHEST_EQD2_GY = 100.0, 150.0


class Lkb(Document):
    """The Lyman-Kutcher-Burman model. A text alone stands for its `dose`."""

    dose: Label = Field(min_length=1, max_length=150)
    """A structure, whose DVH comes from the dose files; or a column with one dose, which fixes n."""
    n: float | None = Field(None, ge=0.02, le=2, strict=True)
    """The volume parameter. By default it is fitted."""
    alpha_beta_gy: float | None = Field(None, ge=0.1, le=100, strict=True)
    """Takes each dose of the DVH to its equivalent in 2 Gy fractions."""
    highest_gy: float | None = Field(None, ge=1, le=2000, strict=True)
    """The top of gEUD's range. By default 100, or 150 with `alpha_beta_gy`."""

    @model_validator(mode="before")
    @classmethod
    def _text_is_the_dose(cls, content: object) -> object:
        return {"dose": content} if isinstance(content, str) else content

    def columns(self, declared: Mapping[str, Column]) -> dict[str, Column]:
        """Those that it reads, in the order of `EXPONENTS`. One that the study does not declare is from the dose."""
        scale = f" EQD2({self.alpha_beta_gy:g})" if self.alpha_beta_gy else ""
        if self.dose not in declared and not metric_named(self.dose):
            exponents = [1 / self.n] if self.n else EXPONENTS
            names = [f"{self.dose}:{'mean' if a == 1 else f'gEUD({a:g})'}{scale}" for a in exponents]
        elif self.n or scale:
            raise ValueError(f"lkb: {self.dose} is one dose, so n and alpha_beta_gy do not apply. Or name a structure")
        else:
            names = [self.dose]
        highest_gy = self.highest_gy or (_HIGHEST_EQD2_GY if scale else _HIGHEST_GY)
        from_dose = Column(type="number", unit="Gy", range=(0.0, highest_gy), optional=True)
        return {name: declared.get(name, from_dose) for name in names}


class OutcomeAnalysis(Analysis):
    unpenalised: ClassVar[Mapping[str, object]] = {"learners": ({"penalty": 0},)}

    learners: Classifiers = (Learner(),)
    """Of several, the best in cross-validation inside the training patients is used."""
    folds: int = Field(3, ge=2, le=10, strict=True)
    lkb: Lkb | None = None
    """Fits that model in place of a learner."""

    @model_validator(mode="after")
    def _lkb_is_the_whole_model(self) -> Self:
        form = self.predictors or self.splines or self.interactions or self.equation
        if self.lkb and (form or self.learners != (Learner(),)):
            raise ValueError(
                "lkb is a model of one organ's dose alone, so delete its predictors, learners, splines, interactions"
                " and equation, or give them to another model"
            )
        return self


class Settings(EndpointSettings):
    models: tuple[OutcomeAnalysis, ...] = Field((OutcomeAnalysis(),), max_length=20)

    @cached_property
    def columns(self) -> dict[str, Column]:
        """With those that the LKB models add."""
        columns = dict(self._declared)
        for lkb in filter(None, (analysis.lkb for analysis in self.models)):
            columns |= lkb.columns(columns)
        return columns

    def lkb_columns(self, lkb: Lkb) -> list[str]:
        return list(lkb.columns(self.columns))

    def group_of(self, column: str) -> str:
        for lkb in filter(None, (analysis.lkb for analysis in self.models)):
            if column not in self._declared and len(names := self.lkb_columns(lkb)) > 1 and column in names:
                return f"{lkb.dose} DVH"
        return column

    @cached_property
    def _declared(self) -> dict[str, Column]:
        return self.narrowed(Columns).columns

    def _predictors(self, analysis: Analysis) -> set[str]:
        """What an LKB model adds is no other model's predictor, unless that names it."""
        assert isinstance(analysis, OutcomeAnalysis)
        if not analysis.lkb:
            return {
                name for name in super()._predictors(analysis) if name in self._declared or name in analysis.predictors
            }
        for name in (names := self.lkb_columns(analysis.lkb)):
            column = self.columns[name]
            if name in self.outcomes or column.type != "number" or not units.convertible(column.unit, "Gy"):
                raise ValueError(f'lkb: {name} must be a number that is no outcome, with a unit such as "Gy"')
            if any(item.missing and item.column == name for item in self.inputs):
                raise ValueError(f'lkb: {name} may not be missing, so delete its if_missing = "keep" or optional')
        return set(names)
