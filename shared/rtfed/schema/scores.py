"""How well a model does."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Metric:
    name: str
    label: str
    unit: str
    higher_is_better: bool
    meaning: str
    """One sentence for the report."""
    decimals: int = 2


@dataclass(frozen=True)
class Score:
    value: float
    weight: float = 1.0
    """How much it rests on (patients, organs, comparable pairs), for averaging over sites and folds."""
    noise_sd: float = 0.0


Scores = Mapping[str, Score]
"""By name, the task's metric among them. A score that cannot be computed is left out."""
