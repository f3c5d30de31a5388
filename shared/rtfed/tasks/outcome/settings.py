"""The `[settings]` of an outcome study."""

from collections.abc import Mapping
from typing import ClassVar

from pydantic import Field

from rtfed.learners.problem import Learner
from rtfed.learners.selection import Classifiers
from rtfed.tabular.settings import Analysis, EndpointSettings


class OutcomeAnalysis(Analysis):
    unpenalised: ClassVar[Mapping[str, object]] = {"learners": ({"penalty": 0},)}

    learners: Classifiers = (Learner(),)
    """Of several, the best in cross-validation inside the training patients is used."""
    folds: int = Field(3, ge=2, le=10, strict=True)


class Settings(EndpointSettings):
    models: tuple[OutcomeAnalysis, ...] = Field((OutcomeAnalysis(),), max_length=20)
