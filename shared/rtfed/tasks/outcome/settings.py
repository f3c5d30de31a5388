"""The `[settings]` of an outcome study."""

from pydantic import Field

from rtfed.learners.problem import Learner
from rtfed.learners.selection import Classifiers
from rtfed.tabular.settings import Analysis, EndpointSettings


class OutcomeAnalysis(Analysis):
    learners: Classifiers = (Learner(),)
    """Of several, the best in cross-validation inside the training patients is used."""
    folds: int = Field(3, ge=2, le=10, strict=True)


class Settings(EndpointSettings):
    models: tuple[OutcomeAnalysis, ...] = Field((OutcomeAnalysis(),), max_length=20)
