"""A kbp model: how it is fitted, adapted to a site, and scored."""

from dataclasses import dataclass, field, replace

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.errors import InputError
from rtfed.federation.local import LocalFederation
from rtfed.federation.protocol import Federation, Sites
from rtfed.privacy.release import Release
from rtfed.schema.scores import Scores
from rtfed.tasks.kbp.features import Features, feature_parts
from rtfed.tasks.kbp.methods import band, familiarity, paper, scoring, tradeoffs, voxel
from rtfed.tasks.kbp.methods.predictor import Predictor
from rtfed.tasks.kbp.settings import Settings
from rtfed.voxel_dose.choosing import shared_share
from rtfed.voxel_dose.head import VoxelModel, weights_layout
from rtfed.voxel_dose.worth import COUNT, UNKNOWN_WORTH, size_of

_OPTIMISM_PATIENTS = {"voxel": 12.0, "net": 15.0, "paper": 9.0}
"""A model of n patients fits them better than new ones, by a factor of about 1 + this / n. The band allows for it."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Model(Predictor):
    ranges: FloatArray
    """Of the anatomy that it has seen; see `familiarity`."""
    tradeoffs: FloatArray
    """The correlations of the organs' residuals; see `tradeoffs`."""
    worth: FloatArray = field(default_factory=lambda: np.array(UNKNOWN_WORTH))
    """The number of patients who would give as good a model without noise."""


def releases(settings: Settings) -> list[Release[Features]]:
    for_weights = [paper.release(settings)] if settings.model == "paper" else voxel.learner(settings).releases()
    for_advice = [band.release(settings), familiarity.release(settings), tradeoffs.release(settings)]
    return [COUNT, *for_weights, *for_advice, *scoring.releases(settings)]


def fit(federation: Federation, settings: Settings) -> Model:
    start = _start(federation, settings)
    size = size_of(federation)
    if settings.model == "paper":
        weights, noise = paper.fit(federation, settings)
        predictor, worth = _of_paper(weights, 1.0, settings), paper.CURVE.worth(size.fewest, noise / size.fewest)
    else:
        learnt = voxel.learner(settings).fit(federation, start, size)
        predictor, worth = _of_voxels(learnt.model), voxel.CURVE.worth(size.fewest, learnt.noise)
    return _calibrated(federation, predictor, size.patients, worth, settings)


def alone(local: LocalFederation[Features], settings: Settings) -> Model:
    start, patients = _start(local, settings), size_of(local).patients
    if settings.model == "paper":
        predictor = _of_paper(paper.alone(local, settings), 1.0, settings)
    else:
        predictor = _of_voxels(voxel.learner(settings).alone(local, start))
    return _calibrated(local, predictor, patients, patients, settings)


def adapted(shared: Model, alone: Model, local: LocalFederation[Features], settings: Settings) -> Model:
    """A weighted mean of the two models. Its band, trade-offs and ranges are the site's own."""
    patients, worth = size_of(local).patients, float(shared.worth)

    def of_paper(own: FloatArray, share: float) -> tuple[FloatArray, float]:
        return share * shared.weights + (1 - share) * own, share * float(shared.plan_share) + 1 - share

    if settings.model == "paper":
        share = shared_share(local, worth, lambda half: paper.alone(half, settings), of_paper, paper.error)
        predictor = _of_paper(*of_paper(alone.weights, share), settings)
    else:
        own, share = voxel.learner(settings).blend(shared.voxel_model, worth, alone.voxel_model, local)
        predictor = _of_voxels(own.blended(shared.voxel_model, share))
    return _calibrated(local, predictor, patients, patients / (1 - share), settings, own_share=1 - share)


def adapt(model: Model, local: LocalFederation[Features], settings: Settings) -> Model:
    return adapted(model, alone(local, settings), local, settings)


def score(model: Model, held_out: Sites, settings: Settings, *, hide_few: bool = False) -> Scores:
    parameters = model.packed(settings)
    overall, by_organ = (held_out.sum(release, parameters) for release in scoring.releases(settings))
    return scoring.scores(overall, by_organ, settings, hide_few=hide_few)


def score_briefly(model: Model, held_out: Sites, settings: Settings) -> Scores:
    overall, _ = scoring.releases(settings)
    return scoring.scores_of(held_out.sum(overall, model.packed(settings)), settings)


def validate(model: Model, sites: Sites, settings: Settings) -> Scores:
    return score(model, sites, settings, hide_few=True)


evaluate = validate


def _start(federation: Federation, settings: Settings) -> VoxelModel | None:
    start: Model | None = federation.start
    if start is None:
        return None
    if settings.model == "paper" or start.weights.shape != (weights_layout(feature_parts(settings).size).size,):
        raise InputError('A kbp study starts only from a "voxel" or "net" model of its organs, and trains such a one.')
    return start.voxel_model


def _of_voxels(model: VoxelModel) -> Predictor:
    return Predictor(weights=model.weights, backbone=model.backbone, band=np.empty(0))


def _of_paper(weights: FloatArray, plan_share: float, settings: Settings) -> Predictor:
    return Predictor(weights=weights, backbone=settings.backbone, band=np.empty(0), plan_share=np.array(plan_share))


def _calibrated(
    sites: Federation, predictor: Predictor, patients: float, worth: float, settings: Settings, own_share: float = 1.0
) -> Model:
    """Around the fitted DVHs: their band, the trade-offs within it, and the range of anatomy that was seen.

    `own_share` is how much of the predictor was fitted to these patients alone.
    """
    predictor = replace(predictor, band=band.fit(sites, predictor, patients, settings))
    correlation = tradeoffs.fit(sites, predictor, patients, settings)
    terms = band.widened(predictor.band, 1 + own_share * _OPTIMISM_PATIENTS[settings.model] / patients, settings)
    return Model(
        **vars(replace(predictor, band=terms)),
        ranges=familiarity.fit(sites, settings),
        tradeoffs=correlation,
        worth=np.array(worth),
    )
