"""A study's model with its baselines."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from typing import Protocol

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.dosimetry.boxes import OrganDose
from rtfed.federation.local import LocalFederation
from rtfed.federation.protocol import Federation
from rtfed.privacy.release import TRAINING, Release
from rtfed.tasks.pneumonitis.dosiomic import Dosiomic
from rtfed.tasks.pneumonitis.features import Features
from rtfed.tasks.pneumonitis.network import Hybrid
from rtfed.tasks.pneumonitis.settings import Settings
from rtfed.tasks.pneumonitis.tables import Logistic, Regional

Risk = Callable[[Features, FloatArray], float]
"""From a patient and the weights; NaN if the patient lacks what it needs."""


class Member(Protocol):
    """One way of predicting, with flat weights of a fixed size."""

    @property
    def variants(self) -> Mapping[str, str]:
        """The names and labels of the risks that it gives."""

    @property
    def size(self) -> int: ...
    def releases(self, share: float) -> list[Release[Features]]: ...
    def fit(self, federation: Federation) -> FloatArray: ...
    def adapt(self, weights: FloatArray, local: Federation) -> FloatArray: ...
    def risk(self, variant: str) -> Risk: ...


class Explained(Member, Protocol):
    """One that can be the study's own model."""

    def usual_clinical(self, weights: FloatArray) -> FloatArray:
        """The released means of the clinical inputs."""

    def dose_map(self, weights: FloatArray, features: Features, organ: OrganDose) -> FloatArray:
        """What the dose in each voxel of the box adds to the log odds."""


@dataclass(frozen=True, eq=False)
class Model:
    """Each member's weights; empty for those that were not fitted. The first that was is the study's own model."""

    hybrid: FloatArray
    regional: FloatArray
    dose: FloatArray
    clinical: FloatArray
    dvh: FloatArray
    dosiomic: FloatArray
    dosiomic_clinical: FloatArray

    def fitted(self) -> dict[str, FloatArray]:
        return {field.name: weights for field in fields(self) if len(weights := getattr(self, field.name))}


@dataclass(frozen=True, eq=False)
class Predictor:
    name: str
    label: str
    risk: Risk
    weights: FloatArray


class _AtHome(Model):
    """With nearest neighbours too. They hold patients' rows, so they are no field, and reach no model file."""

    __slots__ = ("voters",)
    voters: list[Predictor]


def member(name: str, settings: Settings) -> Member:
    match name:
        case "hybrid" | "regional":
            return explained(name, settings)
        case "dose":
            return _network(name, "ResNet on the dose alone", settings, clinical=False)
        case "clinical":
            return Logistic(name, "Clinical alone", settings, clinical=True, dose_terms=0)
        case "dvh":
            return Logistic(name, "Mean dose and V20", settings, clinical=False, dose_terms=2)
        case "dosiomic":
            return Dosiomic(name, "Dosiomic", settings, clinical=False)
        case _:
            return Dosiomic(name, "Dosiomic and clinical", settings, clinical=True)


def explained(name: str, settings: Settings) -> Explained:
    return Regional(settings) if name == "regional" else _network(name, "HybridNet", settings, clinical=True)


def _network(name: str, label: str, settings: Settings, *, clinical: bool) -> Explained:
    return Hybrid(name, label, settings, clinical)


def fit(federation: Federation, settings: Settings) -> Model:
    members = {name: member(name, settings) for name in settings.members}
    weights = {name: one.fit(federation) for name, one in members.items()}
    if not isinstance(federation, LocalFederation):
        return _model(Model, weights)
    model = _model(_AtHome, weights)
    voters = [
        Predictor(f"{name} neighbours", f"{one.label}: nearest neighbours", vote, np.empty(0))
        for name, one in members.items()
        if isinstance(one, Dosiomic) and len(weights[name])
        for vote in [one.vote_of(federation.patients(TRAINING), weights[name])]
    ]
    object.__setattr__(model, "voters", voters)
    return model


def adapt(model: Model, local: Federation, settings: Settings) -> Model:
    return _model(Model, {name: member(name, settings).adapt(own, local) for name, own in model.fitted().items()})


def predictors(model: Model, settings: Settings) -> list[Predictor]:
    """The study's own model first."""
    found = []
    for name, weights in model.fitted().items():
        one = member(name, settings)
        found += [Predictor(key, label, one.risk(key), weights) for key, label in one.variants.items()]
    return [*found, *getattr(model, "voters", ())]


def _model(kind: type[Model], weights: Mapping[str, FloatArray]) -> Model:
    return kind(**{field.name: weights.get(field.name, np.empty(0)) for field in fields(Model)})
