"""The `[settings]` of an outcome study."""

from typing import Self

from pydantic import Field, model_validator

from rtfed.learners.problem import Learner
from rtfed.tabular.settings import Analysis, EndpointSettings


class OutcomeAnalysis(Analysis):
    learners: tuple[Learner, ...] = Field((Learner(),), min_length=1, max_length=12)
    """Of several, the best in cross-validation inside the training patients is used."""
    folds: int = Field(3, ge=2, le=10, strict=True)

    @model_validator(mode="after")
    def _learners_classify(self) -> Self:
        if any(learner.kind == "svr" for learner in self.learners):
            raise ValueError('"svr" predicts a number. For a yes-no endpoint use "svm"')
        return self


class Settings(EndpointSettings):
    models: tuple[OutcomeAnalysis, ...] = Field((OutcomeAnalysis(),), max_length=20)
