"""A dose model: what it predicts, and how it is fitted, adapted to a site, and scored."""

from dataclasses import dataclass, field

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.errors import InputError
from rtfed.federation.protocol import Federation, Sites
from rtfed.learners.counting import count_release, patient_count
from rtfed.privacy.release import HELD_OUT, Release
from rtfed.schema.layout import Layout
from rtfed.schema.scores import Scores
from rtfed.tasks.dose.features import Features
from rtfed.tasks.dose.methods import scoring, voxel
from rtfed.tasks.dose.methods.slabs import slabs_of
from rtfed.tasks.dose.settings import Settings
from rtfed.voxel_dose.backbone import Backbone, first
from rtfed.voxel_dose.head import VoxelModel, shrinkage

_COUNT = count_release(share=1)
_HIGHEST_DOSE = 1.6
"""Over the patient's highest prescription."""


@dataclass(frozen=True, eq=False)
class Model:
    voxel: FloatArray
    """The weights of `voxel_model`."""
    convolutional: FloatArray
    """Empty for the model "voxel"."""
    backbone: Backbone = field(default_factory=first)
    """The default is for files of format 1, which do not hold theirs."""

    @property
    def voxel_model(self) -> VoxelModel:
        return VoxelModel.of(self.voxel, self.backbone)

    def doses(self, features: Features, settings: Settings) -> tuple[FloatArray, FloatArray]:
        """In the body's voxels, over the study's highest prescription: the model's dose and the quick plan's."""
        dose, plan, _ = voxel.doses(self.voxel_model, features, features.scene(settings), settings)
        if slabs := slabs_of(settings):
            dose += slabs.residual(self.voxel_model, self.convolutional, features)
        return np.clip(dose, 0, _HIGHEST_DOSE * features.prescriptions_gy.max() / settings.reference_gy), plan


def releases(settings: Settings) -> list[Release[Features]]:
    planned = [_COUNT, *voxel.learner(settings).releases()]
    if slabs := slabs_of(settings):
        planned.append(slabs.training)
    return [*planned, _scores_release(settings)]


def fit(federation: Federation, settings: Settings) -> Model:
    """The voxel model, and then any convolutional network on what it leaves."""
    start = federation.start
    network = start.convolutional if start else np.empty(0)
    if len(network) not in (0, _convolutional_size(settings)):
        raise InputError(
            'The model to start from has another network than this study. Give the study its "model" and "width", or'
            ' start from a "voxel" model.'
        )
    patients = patient_count(federation, _COUNT)
    fitted = voxel.learner(settings).fit(federation, start and start.voxel_model, patients)
    network = _fit_convolutional(federation, fitted, network, settings, patients)
    return Model(fitted.weights, network, fitted.backbone)


def adapt(model: Model, local: Federation, settings: Settings) -> Model:
    patients = patient_count(local, _COUNT)
    adapted = voxel.learner(settings).adapt(model.voxel_model, local, patients)
    tuned = _fit_convolutional(local, adapted, model.convolutional, settings, patients)
    return Model(adapted.weights, tuned + shrinkage(patients) * (model.convolutional - tuned), model.backbone)


def score(model: Model, held_out: Sites, settings: Settings) -> Scores:
    parameters = _scores_request(settings).pack(
        voxel=voxel.packed(model.voxel_model), convolutional=model.convolutional
    )
    return scoring.scores(held_out.sum(_scores_release(settings), parameters), settings.reference_gy)


def _fit_convolutional(
    federation: Federation, voxel_model: VoxelModel, start: FloatArray, settings: Settings, patients: float
) -> FloatArray:
    if (slabs := slabs_of(settings)) is None:
        return start
    weights = start if len(start) else slabs.objective.built.initial(federation.rng)
    return federation.train(slabs.training, weights, patients, voxel.packed(voxel_model))


def _convolutional_size(settings: Settings) -> int:
    return slabs.objective.size if (slabs := slabs_of(settings)) else 0


def _scores_request(settings: Settings) -> Layout:
    return Layout(voxel=voxel.PACKED, convolutional=_convolutional_size(settings))


def _scores_release(settings: Settings) -> Release[Features]:
    request = _scores_request(settings)

    def errors(features: Features, parameters: FloatArray) -> FloatArray:
        parts = request.unpack(parameters)
        voxel_model = voxel.unpacked(parts.voxel)
        model = Model(voxel_model.weights, parts.convolutional, voxel_model.backbone)
        return scoring.errors(*model.doses(features, settings), features)

    return Release(
        name="scores",
        summary="The error of the predicted dose, in all voxels and at some points of the DVHs.",
        function=errors,
        size=scoring.ERRORS.size,
        parameters=request.size,
        clip=2.0,
        share=1,
        parts=HELD_OUT,
    )
