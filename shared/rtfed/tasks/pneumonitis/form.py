"""What the study's model and its baselines have in common."""

from dataclasses import dataclass

from rtfed.tasks.pneumonitis.settings import Settings


@dataclass(frozen=True)
class Form:
    name: str
    label: str
    settings: Settings
    clinical: bool
    """Whether it takes the clinical columns."""

    @property
    def variants(self) -> dict[str, str]:
        return {self.name: self.label}
