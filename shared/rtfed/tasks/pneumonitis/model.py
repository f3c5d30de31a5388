"""A study's model with its baselines."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.federation.local import LocalFederation
from rtfed.federation.protocol import Federation, Sites
from rtfed.learners.problem import Fitted, Footing
from rtfed.learners.validation import scores_name
from rtfed.privacy.release import TRAINING, Release
from rtfed.schema.scores import Scores
from rtfed.scores import binary
from rtfed.scores.groups import Scoring
from rtfed.tasks.pneumonitis.features import Features
from rtfed.tasks.pneumonitis.methods.contest import Winner, clearly_better
from rtfed.tasks.pneumonitis.methods.dosiomic import Dosiomic
from rtfed.tasks.pneumonitis.methods.hybridnet import Hybrid
from rtfed.tasks.pneumonitis.methods.logistic import Logistic, Regional
from rtfed.tasks.pneumonitis.methods.member import Member, RiskFunction
from rtfed.tasks.pneumonitis.settings import Settings

MEMBERS = ("hybrid", "regional", "dose", "clinical", "dvh", "dosiomic", "dosiomic_clinical")
_BASELINE_SHARE = 0.1
"""Of each baseline in the privacy budget, against 1 for the study's own model."""


@dataclass(frozen=True, eq=False)
class Model:
    """Each member's weights; empty for those that were not fitted."""

    hybrid: FloatArray
    regional: FloatArray
    dose: FloatArray
    clinical: FloatArray
    dvh: FloatArray
    dosiomic: FloatArray
    dosiomic_clinical: FloatArray
    footings: FloatArray = field(default_factory=partial(np.zeros, 0))
    """The `Footing` of each of `MEMBERS` in a study's fit. Empty if they are not known."""
    preferred: FloatArray = field(default_factory=partial(np.zeros, 0))
    """The number in `MEMBERS` of the one that a site chose. If it is empty, the first that was fitted predicts."""

    def fitted(self) -> dict[str, FloatArray]:
        """The one that predicts comes first."""
        order = [*(MEMBERS[int(number)] for number in self.preferred), *MEMBERS]
        return {name: weights for name in order if len(weights := getattr(self, name))}

    def with_footing(self, name: str) -> Fitted:
        stored = self.footings[MEMBERS.index(name)] if len(self.footings) else self.footings
        return Fitted(getattr(self, name), Footing.of(stored))

    @cached_property
    def neighbours(self) -> "list[Predictor]":
        """Only of a model fitted in one place. They keep patients' rows, so they are no field, and reach no file."""
        return []


@dataclass(frozen=True, eq=False)
class Predictor:
    name: str
    label: str
    member: Member
    risk: RiskFunction
    weights: FloatArray
    is_baseline: bool = True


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
        if isinstance(method, Logistic) and (validation := method.validation(share)):
            planned += validation.releases()
        elif name == "hybrid":
            planned += _scoring_of_winner(settings).releases
        else:
            for key in method.variants:
                planned += _scoring(key, method.risk(key), method.size, noisy=settings.noisy, share=share).releases
    return planned


def fit(federation: Federation, settings: Settings) -> Model:
    """Each member by itself."""
    fitted = {name: member(name, settings).fit(federation) for name in settings.members}
    footings = np.array([fitted[name].footing if name in fitted else Footing() for name in MEMBERS])
    model = replace(_model({name: each.weights for name, each in fitted.items()}), footings=footings)
    return _with_neighbours(model, federation, settings)


def alone(local: LocalFederation[Features], settings: Settings) -> Model:
    """`regional` is always fitted, and predicts unless the study's network clearly beats it inside the site."""
    members = {name: member(name, settings) for name in (*settings.members, "regional")}
    weights = {name: method.alone(local) for name, method in members.items()}
    network, regional = members.get("hybrid"), members["regional"]
    wins = network and clearly_better((network, network.alone), (regional, regional.alone), local)
    return _with_neighbours(_model(weights, "hybrid" if wins else "regional"), local, settings)


def adapted(shared: Model, alone: Model, local: LocalFederation[Features], settings: Settings) -> Model:
    """Each shared member is tuned. Then `regional` and the network compete again, each as shared if it was."""
    methods = {name: member(name, settings) for name in ("regional", next(iter(alone.fitted())), *shared.fitted())}
    fits = {
        name: partial(method.adapted, shared.with_footing(name)) if name in shared.fitted() else method.alone
        for name, method in methods.items()
    }
    weights = {name: fits[name](local) if name in shared.fitted() else getattr(alone, name) for name in methods}
    entrants = {name: (methods[name], fits[name]) for name in methods}
    wins = "hybrid" in methods and clearly_better(entrants["hybrid"], entrants["regional"], local)
    return _model(weights, "hybrid" if wins else "regional")


def adapt(model: Model, local: LocalFederation[Features], settings: Settings) -> Model:
    return adapted(model, alone(local, settings), local, settings)


def score(model: Model, held_out: Sites, settings: Settings) -> Scores:
    """The study's own model under plain names, and every model under `NAME/MODEL`."""
    return _named({each.name: _held_out(each, held_out, settings) for each in predictors(model, settings)})


def score_briefly(model: Model, held_out: Sites, settings: Settings) -> Scores:
    own = predictors(model, settings)[0]
    auc = binary.auc(held_out.sum(_scoring(own.name, own.risk, len(own.weights), noisy=False).histogram, own.weights))
    return {binary.AUC.name: auc} if auc else {}


def validate(model: Model, federation: Sites, settings: Settings) -> Scores:
    """As `evaluate`, but in a study of `regional` the logistic models are scored on their training patients too."""

    def scores(predictor: Predictor) -> Scores:
        if isinstance(method := predictor.member, Logistic) and (validation := method.validation()):
            weights, footing, _ = model.with_footing(method.name)
            return validation.validate(method.packed(weights), footing, federation)
        return binary.reportable(_held_out(predictor, federation, settings))

    return _named({each.name: scores(each) for each in predictors(model, settings)})


def evaluate(model: Model, federation: Sites, settings: Settings) -> Scores:
    """As `score`, without what exact sums would tell of fewer than five patients.

    A site's own model also holds the loser of its contest, for which a study has no budget unless it is a baseline.
    """
    baselines = settings.members[1:]
    found = [each for each in predictors(model, settings) if not each.is_baseline or each.member.name in baselines]
    return _named({each.name: binary.reportable(_held_out(each, federation, settings)) for each in found})


def predictors(model: Model, settings: Settings) -> list[Predictor]:
    """The study's own model first."""
    found = []
    for name, weights in model.fitted().items():
        method = member(name, settings)
        found += [Predictor(key, label, method, method.risk(key), weights) for key, label in method.variants.items()]
    return [replace(found[0], is_baseline=False), *found[1:], *model.neighbours]


def _with_neighbours(model: Model, federation: Federation, settings: Settings) -> Model:
    """Where the patients' rows are at hand, the dosiomic members get nearest neighbours too."""
    for name, weights in model.fitted().items():
        if isinstance(federation, LocalFederation) and isinstance(method := member(name, settings), Dosiomic):
            vote, label = method.vote_of(federation.patients(TRAINING), weights), f"{method.label}: nearest neighbours"
            model.neighbours.append(Predictor(f"{name} neighbours", label, method, vote, np.empty(0)))
    return model


def _held_out(predictor: Predictor, sites: Sites, settings: Settings) -> Scores:
    if isinstance(method := predictor.member, Logistic) and (validation := method.validation()):
        return validation.score(method.packed(predictor.weights), sites)
    if not predictor.is_baseline:
        packed = _winner(settings).packed(predictor.name, predictor.weights)
        return binary.measured(sites, [(_scoring_of_winner(settings), packed)])
    scoring = _scoring(predictor.name, predictor.risk, len(predictor.weights), noisy=settings.noisy)
    return binary.measured(sites, [(scoring, predictor.weights)])


def _named(by_model: Mapping[str, Scores]) -> Scores:
    named = {f"{name}/{model}": score for model, scores in by_model.items() for name, score in scores.items()}
    return {**next(iter(by_model.values())), **named}


def _scoring(name: str, risk: RiskFunction, size: int, *, noisy: bool, share: float = 1.0) -> Scoring[Features]:
    return binary.scoring(
        scores_name(name),
        lambda features, weights: (risk(features, weights), float(features.event)),
        parameters=size,
        noisy=noisy,
        share=share,
    )


def _winner(settings: Settings) -> Winner:
    return Winner(member("hybrid", settings), Regional(settings))


def _scoring_of_winner(settings: Settings) -> Scoring[Features]:
    """In a study of a network. It may evaluate a site's own model, for which `regional` predicts."""
    winner = _winner(settings)
    return _scoring("hybrid", winner.risk, winner.layout.size, noisy=settings.noisy)


def _model(weights: Mapping[str, FloatArray], *preferred: str) -> Model:
    numbers = np.array([MEMBERS.index(name) for name in preferred], dtype=float)
    return Model(**{name: weights.get(name, np.empty(0)) for name in MEMBERS}, preferred=numbers)
