"""A kbp model: how it is fitted, adapted to a site, and scored."""

from dataclasses import dataclass, replace

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.errors import InputError
from rtfed.federation.protocol import Federation, Sites
from rtfed.learners.counting import count_release, patient_count
from rtfed.privacy.release import Release
from rtfed.schema.scores import Scores
from rtfed.tasks.kbp.features import Features, feature_count
from rtfed.tasks.kbp.methods import band, familiarity, paper, scoring, tradeoffs, voxel
from rtfed.tasks.kbp.methods.predictor import Predictor
from rtfed.tasks.kbp.settings import Settings
from rtfed.voxel_dose.backbone import Backbone
from rtfed.voxel_dose.head import weights_layout

_COUNT = count_release(share=1)
_OPTIMISM_PATIENTS = {"voxel": 16.0, "net": 19.0, "paper": 9.0}
"""A model of n patients fits them better than new ones, by a factor of about 1 + this / n. The band allows for it."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Model(Predictor):
    ranges: FloatArray
    """Of the anatomy that it has seen; see `familiarity`."""
    tradeoffs: FloatArray
    """The correlations of the organs' residuals; see `tradeoffs`."""


def releases(settings: Settings) -> list[Release[Features]]:
    for_weights = [paper.release(settings)] if settings.model == "paper" else voxel.learner(settings).releases()
    for_advice = [band.release(settings), familiarity.release(settings), tradeoffs.release(settings)]
    return [_COUNT, *for_weights, *for_advice, *scoring.releases(settings)]


def fit(federation: Federation, settings: Settings) -> Model:
    start, shape = federation.start, (weights_layout(feature_count(settings)).size,)
    if start is not None and (settings.model == "paper" or start.weights.shape != shape):
        raise InputError('A kbp study starts only from a "voxel" or "net" model of its organs, and trains such a one.')
    patients = patient_count(federation, _COUNT)
    if settings.model == "paper":
        return _calibrated(federation, paper.fit(federation, settings), settings.backbone, patients, settings)
    fitted = voxel.learner(settings).fit(federation, start and start.voxel_model, patients)
    return _calibrated(federation, fitted.weights, fitted.backbone, patients, settings)


def adapt(model: Model, local: Federation, settings: Settings) -> Model:
    patients = patient_count(local, _COUNT)
    if settings.model == "paper":
        weights = paper.adapt(model.weights, local, settings, patients)
    else:
        weights = voxel.learner(settings).adapt(model.voxel_model, local, patients).weights
    return _calibrated(local, weights, model.backbone, patients, settings)


def score(model: Model, held_out: Sites, settings: Settings) -> Scores:
    parameters = model.packed(settings)
    overall, by_organ = (held_out.sum(release, parameters) for release in scoring.releases(settings))
    return scoring.scores(overall, by_organ, settings)


def _calibrated(
    federation: Federation, weights: FloatArray, backbone: Backbone, patients: float, settings: Settings
) -> Model:
    """Around the fitted DVHs: their band, the trade-offs within it, and the range of anatomy that was seen."""
    predictor = Predictor(weights=weights, backbone=backbone, band=np.empty(0))
    predictor = replace(predictor, band=band.fit(federation, predictor, patients, settings))
    correlation = tradeoffs.fit(federation, predictor, patients, settings)
    terms = band.widened(predictor.band, 1 + _OPTIMISM_PATIENTS[settings.model] / patients, settings)
    ranges = familiarity.fit(federation, settings)
    return Model(weights=weights, backbone=backbone, band=terms, ranges=ranges, tradeoffs=correlation)
