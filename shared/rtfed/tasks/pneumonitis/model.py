"""A study's model with its baselines."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.federation.local import LocalFederation
from rtfed.federation.protocol import Federation, Sites, Total
from rtfed.privacy.release import TRAINING, Release
from rtfed.schema.scores import Scores
from rtfed.scores import binary
from rtfed.tasks.pneumonitis.features import Features
from rtfed.tasks.pneumonitis.methods.dosiomic import Dosiomic
from rtfed.tasks.pneumonitis.methods.hybridnet import Hybrid
from rtfed.tasks.pneumonitis.methods.logistic import Logistic, Regional
from rtfed.tasks.pneumonitis.methods.member import Member, RiskFunction
from rtfed.tasks.pneumonitis.settings import Settings

_BASELINE_SHARE = 0.1
"""Of each baseline in the privacy budget, against 1 for the study's own model."""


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

    @cached_property
    def neighbours(self) -> "list[Predictor]":
        """Only of a model fitted in one place. They keep patients' rows, so they are no field, and reach no file."""
        return []


@dataclass(frozen=True, eq=False)
class Predictor:
    name: str
    label: str
    risk: RiskFunction
    weights: FloatArray


def member(name: str, settings: Settings) -> Member:
    match name:
        case "hybrid" | "regional":
            return explained(name, settings)
        case "dose":
            return Hybrid(name, "ResNet on the dose alone", settings, clinical=False)
        case "clinical":
            return Logistic(name, "Clinical alone", settings, clinical=True, dose_terms=0)
        case "dvh":
            return Logistic(name, "Mean dose and V20", settings, clinical=False, dose_terms=2)
        case "dosiomic":
            return Dosiomic(name, "Dosiomic", settings, clinical=False)
        case _:
            return Dosiomic(name, "Dosiomic and clinical", settings, clinical=True)


def explained(name: str, settings: Settings) -> Regional | Hybrid:
    """A member that can be the study's own model, because it can say where the dose mattered."""
    return Regional(settings) if name == "regional" else Hybrid(name, "HybridNet", settings, clinical=True)


def releases(settings: Settings) -> list[Release[Features]]:
    planned = []
    for number, name in enumerate(settings.members):
        method, share = member(name, settings), _BASELINE_SHARE if number else 1.0
        planned += method.releases(share)
        planned += [_scoring(key, method.risk(key), method.size, settings, share) for key in method.variants]
    return planned


def fit(federation: Federation, settings: Settings) -> Model:
    """Each member by itself. Where the patients' rows are at hand, the dosiomic ones get nearest neighbours too."""
    members = {name: member(name, settings) for name in settings.members}
    model = _model({name: method.fit(federation) for name, method in members.items()})
    for name, weights in model.fitted().items():
        if isinstance(federation, LocalFederation) and isinstance(method := members[name], Dosiomic):
            vote, label = method.vote_of(federation.patients(TRAINING), weights), f"{method.label}: nearest neighbours"
            model.neighbours.append(Predictor(f"{name} neighbours", label, vote, np.empty(0)))
    return model


def adapt(model: Model, local: Federation, settings: Settings) -> Model:
    return _model({name: member(name, settings).adapt(weights, local) for name, weights in model.fitted().items()})


def score(model: Model, held_out: Sites, settings: Settings) -> Scores:
    """The study's own model under plain names, and every model under `NAME/MODEL`."""
    totals = {predictor.name: _histograms(predictor, held_out, settings) for predictor in predictors(model, settings)}
    by_model = {model: binary.scores(total) for model, total in totals.items()}
    named = {f"{name}/{model}": score for model, scores in by_model.items() for name, score in scores.items()}
    return next(iter(by_model.values())) | named


def score_briefly(model: Model, held_out: Sites, settings: Settings) -> Scores:
    auc = binary.auc(_histograms(predictors(model, settings)[0], held_out, settings))
    return {binary.AUC.name: auc} if auc else {}


def predictors(model: Model, settings: Settings) -> list[Predictor]:
    """The study's own model first."""
    found = []
    for name, weights in model.fitted().items():
        method = member(name, settings)
        found += [Predictor(key, label, method.risk(key), weights) for key, label in method.variants.items()]
    return found + model.neighbours


def _histograms(predictor: Predictor, held_out: Sites, settings: Settings) -> Total:
    return held_out.sum(_scoring(predictor.name, predictor.risk, len(predictor.weights), settings), predictor.weights)


def _scoring(name: str, risk: RiskFunction, size: int, settings: Settings, share: float = 1.0) -> Release[Features]:
    return binary.release(
        f"{name}: scores",
        lambda features, weights: (risk(features, weights), float(features.event)),
        parameters=size,
        noisy=settings.noisy,
        share=share,
    )


def _model(weights: Mapping[str, FloatArray]) -> Model:
    return Model(**{field.name: weights.get(field.name, np.empty(0)) for field in fields(Model)})
