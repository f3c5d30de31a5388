"""The `[settings]` of a plan-review study."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from rtfed.anatomy.names import TARGET
from rtfed.learners.problem import Learner
from rtfed.learners.selection import Classifiers
from rtfed.planning.objectives import Objective, parse
from rtfed.schema.columns import Label, TableSchema
from rtfed.schema.documents import Document

_HEAD_AND_NECK = (
    "PTV: D99% >= 95%",
    "Brainstem: D0.1cc <= 50 Gy",
    "SpinalCord: D0.1cc <= 45 Gy",
    "Parotid_L: mean <= 26 Gy",
    "Parotid_R: mean <= 26 Gy",
    "Bone_Mandible: D0.1cc <= 73.5 Gy",
)


class Protocol(Document):
    """All that a patient's features depend on."""

    mode: Literal["review", "forecast"] = "review"
    objectives: tuple[Annotated[Label, AfterValidator(lambda text: str(parse(text)))], ...] = Field(
        _HEAD_AND_NECK, min_length=1, max_length=24
    )
    prescriptions_gy: tuple[Annotated[float, Field(ge=1, le=150)], ...] = Field(
        (70.0, 63.0, 56.0), min_length=1, max_length=8
    )
    label: Label | None = None
    """The yes-no column that says whether a plan made a trade-off. Without one, a missed target objective does."""
    table: TableSchema = Field(default_factory=TableSchema)

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if len({objective.metric for objective in self.parsed}) < len(self.parsed):
            raise ValueError("two objectives are on the same metric of one structure")
        if not self.organs:
            raise ValueError("objectives needs at least one on an organ")
        if self.label is None:
            if not any(objective.structure == TARGET and objective.at_least for objective in self.parsed):
                raise ValueError('without a label, objectives needs one on coverage, such as "PTV: D99% >= 95%"')
        elif not ((column := self.table.columns.get(self.label)) and column.type == "yes-no" and column.outcome):
            raise ValueError(
                f'label is "{self.label}"; declare it under [table.columns] as yes-no, with outcome = true'
            )
        return self

    @property
    def parsed(self) -> list[Objective]:
        return [parse(text) for text in self.objectives]

    @property
    def organs(self) -> list[str]:
        return [name for name in dict.fromkeys(objective.structure for objective in self.parsed) if name != TARGET]


class Settings(Protocol):
    learners: Classifiers
    choose: bool
    """Whether cross-validation inside the training patients picks the learner. Otherwise it is the first."""
    folds: int = Field(3, ge=2, le=10, strict=True)
    noisy: bool
    """Whether to fit by the methods that withstand noise."""

    @property
    def candidates(self) -> tuple[Learner, ...]:
        return self.learners if self.choose else self.learners[:1]
