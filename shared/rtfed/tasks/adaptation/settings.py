"""The `[settings]` of an adaptation study."""

from typing import Literal, Self

from pydantic import Field, model_validator

from rtfed.schema.columns import Label, TableSchema
from rtfed.schema.documents import Document

PAPER_MARKERS = ("il4", "il15", "glszm_gln", "glrlm_rln", "mcp1", "tgfb1", "mtv")
WEEK, DOSE = "week", "dose_per_fraction"
GEUDS = ("tumour_geud", "lung_geud")
OUTCOMES = ("local_control", "pneumonitis")
"""With `GEUDS`, in the order of every pair in this task: the tumour first, then the lung."""


class Columns(Document):
    markers: tuple[Label, ...] = Field(PAPER_MARKERS, max_length=24)
    """Always part of the state."""
    candidates: tuple[Label, ...] = Field((), max_length=300)
    """Part of the state if they are in an outcome's extended Markov blanket."""

    @property
    def columns(self) -> tuple[str, ...]:
        return self.markers + self.candidates


class Settings(Columns):
    table: TableSchema = Field(default_factory=TableSchema)
    most_selected: int = Field(8, ge=1, le=24, strict=True)
    all_moments: bool
    """Whether the second moments of everything are released, or only the markers' correlations.

    Selection needs them all, and noise drowns that many.
    """
    state: Literal["continuous", "three-level"] = "continuous"
    hidden: int = Field(4, ge=1, le=60, strict=True)
    """Units in the hidden layer of each transition and outcome net."""
    scaling_steps: int = Field(ge=3, le=50, strict=True)
    steps: int = Field(ge=2, le=2000, strict=True)
    clip: float = Field(ge=1.5, le=1000, strict=True)
    """The greatest length of a patient's gradient."""
    dose_bin: int = Field(ge=1, le=10, strict=True)
    """How many neighbouring doses are counted together, to tell which ones patients received."""
    gan: bool = False
    gan_steps: int = Field(150, ge=1, le=5000, strict=True)
    dqn_steps: int = Field(3000, ge=20, le=100_000, strict=True)
    reward: Literal["cure", "control"] = "cure"
    risk_limit: float = Field(0.172, gt=0, lt=1, strict=True)
    total_gy: tuple[float, float] = (63.0, 86.0)
    risk_spread: float = Field(0.3, ge=0.01, le=3, strict=True)
    """How far, in log-odds, the true risks of patients with the same measurements are taken to differ."""
    simulator: Literal["lq-lkb", "threshold"] = "lq-lkb"
    """Where generated patients come from."""
    score_by: Literal["outcomes", "truth"] = "outcomes"
    """`simulate` chooses the truth by itself when the patients are generated; no others have one."""

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if not 0 <= self.total_gy[0] < self.total_gy[1]:
            raise ValueError("total_gy is [least, greatest]")
        names = (*self.columns, WEEK, DOSE, *GEUDS, *OUTCOMES)
        if not self.columns or len(set(names)) < len(names):
            raise ValueError("markers and candidates need at least one name, each once, and no dose or outcome")
        if "table" not in self.model_fields_set:
            return self
        if self.table.rows_by != WEEK:
            raise ValueError(f'[table] needs rows_by = "{WEEK}" and its columns, as in the default adaptation study')
        for name in names:
            column = self.table.columns.get(name)
            kinds = ("yes-no",) if name in OUTCOMES else ("number", "yes-no") if name in self.columns else ("number",)
            if column is None or column.type not in kinds:
                raise ValueError(f'[table.columns] needs "{name}", of type {" or ".join(kinds)}')
            if name in (DOSE, *GEUDS) and column.unit != "Gy":
                raise ValueError(f'[table.columns]: "{name}" needs unit = "Gy"')
        return self

    @property
    def examined(self) -> int:
        """How many columns, from the first, a study looks at."""
        return len(self.columns if self.all_moments else self.markers)

    @property
    def slots(self) -> int:
        """The markers in a model's state. A slot that selection does not fill stays blank."""
        return len(self.markers) + min(len(self.candidates), self.most_selected)
