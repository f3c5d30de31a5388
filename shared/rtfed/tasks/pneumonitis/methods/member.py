"""What the study's model and its baselines have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

from rtfed.arrays import FloatArray
from rtfed.federation.local import LocalFederation
from rtfed.federation.protocol import Federation
from rtfed.learners.problem import Fitted
from rtfed.privacy.release import Release
from rtfed.tasks.pneumonitis.features import Features
from rtfed.tasks.pneumonitis.settings import Settings

RiskFunction = Callable[[Features, FloatArray], float]
"""From a patient and the weights; NaN if the patient lacks what it needs."""


@dataclass(frozen=True)
class Member(ABC):
    """One way of predicting, with flat weights of a fixed size."""

    name: str
    label: str
    settings: Settings
    clinical: bool
    """Whether it takes the clinical columns."""

    @property
    def variants(self) -> dict[str, str]:
        """The names and labels of the risks that it gives."""
        return {self.name: self.label}

    @property
    def clinical_inputs(self) -> int:
        return len(self.settings.inputs) if self.clinical else 0

    def alone(self, local: LocalFederation[Features]) -> FloatArray:
        return self.fit(local).weights

    @property
    @abstractmethod
    def size(self) -> int: ...
    @abstractmethod
    def releases(self, share: float) -> list[Release[Features]]: ...
    @abstractmethod
    def fit(self, federation: Federation) -> Fitted: ...
    @abstractmethod
    def adapted(self, shared: Fitted, local: LocalFederation[Features]) -> FloatArray: ...
    @abstractmethod
    def risk(self, variant: str) -> RiskFunction: ...
