"""The dose score and the DVH score of the OpenKBP challenge, on held-out patients."""

from functools import partial

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.federation.protocol import Federation
from rtfed.privacy.release import HELD_OUT, Release
from rtfed.schema.scores import Metric, Scores
from rtfed.scores.ratios import ratio
from rtfed.tasks.dose import voxel
from rtfed.tasks.dose.features import TARGET, Features
from rtfed.tasks.dose.model import Model, predict, weight_count
from rtfed.tasks.dose.settings import Settings

METRIC = Metric(
    name="dose_score_gy",
    label="Dose score",
    unit="Gy",
    higher_is_better=False,
    meaning="The dose score is the mean absolute difference between predicted and planned dose in the body's voxels,"
    " averaged over the held-out patients.",
)
DVH_SCORE, PLAN_DOSE_SCORE, PLAN_DVH_SCORE = "dvh_score_gy", "quick_plan_dose_score_gy", "quick_plan_dvh_score_gy"
_UNITS = np.array([0.1, 0.4])
"""Of the model's errors and of the quick plan's: each brings its scores well below 1."""
_USUAL_POINTS = 25


def dose_error(dose: FloatArray, features: Features) -> float:
    return float(np.abs(dose - features.dose)[features.planned].mean())


def dvh_errors(dose: FloatArray, features: Features) -> FloatArray:
    """In D0.1cc and the mean of each organ, and D99, D95 and D1 of each target. There is no dose outside the body."""
    predicted, planned, unknown = (features.volume(one).ravel() for one in (dose, features.dose, ~features.planned))
    tenth_cc = max(1, round(0.1 / features.grid.voxel_cc))

    def points(values: FloatArray, row: int) -> FloatArray:
        if row == TARGET:
            return np.percentile(values, [1, 5, 99])
        return np.array([np.percentile(values, max(100 - 100 * tenth_cc / len(values), 0)), values.mean()])

    errors = [
        np.abs(points(predicted[known], row) - points(planned[known], row))
        for voxels, row in zip(features.structures, features.rows, strict=True)
        if len(known := voxels[unknown[voxels] == 0])
    ]
    return np.concatenate(errors)


def release(settings: Settings) -> Release[Features]:
    return Release(
        name="scores",
        summary="The error of the predicted dose, in all voxels and at some points of the DVHs.",
        function=partial(_errors, settings),
        size=6,
        parameters=weight_count(settings),
        clip=2.0,
        share=1,
        parts=HELD_OUT,
    )


def score(model: Model, held_out: Federation, settings: Settings) -> Scores:
    total = held_out.sum(release(settings), np.concatenate([model.voxel, model.convolutional]))
    names = (METRIC.name, PLAN_DOSE_SCORE), (DVH_SCORE, PLAN_DVH_SCORE)
    return {
        name: value
        for pair, (count, *sums) in zip(names, total.value.reshape(2, 3), strict=True)
        for name, errors, unit in zip(pair, sums, _UNITS * settings.reference_gy, strict=True)
        if (value := ratio(errors, count, total.noise_sd, unit=float(unit)))
    }


def _errors(settings: Settings, features: Features, weights: FloatArray) -> FloatArray:
    doses = predict(Model(weights[: voxel.SIZE], weights[voxel.SIZE :]), features, settings)
    in_voxels = np.array([dose_error(dose, features) for dose in doses]) / _UNITS
    in_dvhs = np.array([dvh_errors(dose, features) for dose in doses]).T / _UNITS
    return np.array([[1, *in_voxels], np.array([len(in_dvhs), *in_dvhs.sum(axis=0)]) / _USUAL_POINTS])
