"""A fitted dose model: how it is trained, and what it predicts."""

from dataclasses import dataclass, replace

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.errors import InputError
from rtfed.federation.protocol import Federation
from rtfed.learners.counting import count_release, patient_count
from rtfed.privacy.release import Release
from rtfed.tasks.dose import voxel
from rtfed.tasks.dose.features import Features
from rtfed.tasks.dose.settings import Settings
from rtfed.tasks.dose.slabs import slabs_of
from rtfed.voxel_dose.head import shared_share

_COUNT = count_release(share=1)
_HIGHEST_DOSE = 1.6
"""Over the patient's highest prescription."""


@dataclass(frozen=True, eq=False)
class Model:
    voxel: FloatArray
    convolutional: FloatArray
    """Empty for the model "voxel"."""


def weight_count(settings: Settings) -> int:
    slabs = slabs_of(settings)
    return voxel.SIZE + (slabs.objective.size if slabs else 0)


def releases(settings: Settings) -> list[Release[Features]]:
    planned = [_COUNT, *voxel.releases(settings)]
    if (slabs := slabs_of(settings)) and settings.convolutional:
        planned.append(slabs.training(settings.convolutional))
    return planned


def fit(federation: Federation, settings: Settings) -> Model:
    start = federation.start or Model(voxel.head(settings).untrained(), np.empty(0))
    if len(start.convolutional) not in (0, weight_count(settings) - voxel.SIZE):
        raise InputError(
            'The model to start from has another network than this study. Give the study its "model" and "width", or'
            ' start from a "voxel" model.'
        )
    patients = patient_count(federation, _COUNT)
    fitted = replace(start, voxel=voxel.fit(federation, start.voxel, settings, patients))
    return replace(fitted, convolutional=_convolutional(federation, fitted, settings, patients))


def adapt(model: Model, local: Federation, settings: Settings) -> Model:
    patients = patient_count(local, _COUNT)
    own = voxel.fit(local, model.voxel, settings, patients)
    voxel_weights = voxel.head(settings).blended(model.voxel, own, patients)
    tuned = _convolutional(local, Model(voxel_weights, model.convolutional), settings, patients)
    return Model(voxel_weights, tuned + shared_share(patients) * (model.convolutional - tuned))


def predict(model: Model, features: Features, settings: Settings) -> tuple[FloatArray, FloatArray]:
    """In the body's voxels, as fractions of the study's highest prescription: the model's dose and the quick plan's."""
    dose, plan, _ = voxel.doses(model.voxel, features, features.scene(settings), settings)
    if slabs := slabs_of(settings):
        dose += slabs.residual(model.voxel, model.convolutional, features)
    return np.clip(dose, 0, _HIGHEST_DOSE * features.prescriptions_gy.max() / settings.reference_gy), plan


def _convolutional(federation: Federation, start: Model, settings: Settings, patients: float) -> FloatArray:
    if not ((slabs := slabs_of(settings)) and settings.convolutional):
        return start.convolutional
    weights = start.convolutional if len(start.convolutional) else slabs.objective.built.initial(federation.rng)
    return federation.train(slabs.training(settings.convolutional), weights, patients, public=start.voxel)
