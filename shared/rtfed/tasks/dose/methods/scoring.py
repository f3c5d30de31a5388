"""The dose score and the DVH score of the OpenKBP challenge, on held-out patients."""

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.federation.protocol import Total
from rtfed.schema.layout import Layout
from rtfed.schema.scores import Metric, Scores
from rtfed.scores.ratios import ratio
from rtfed.tasks.dose.features import TARGET, Features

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
ERRORS = Layout(patients=(), in_voxels=2, points=(), in_dvhs=2)
"""Each count, and its summed errors: the model's and the quick plan's."""


def dose_error(dose: FloatArray, features: Features) -> float:
    return float(np.abs(dose - features.dose)[features.planned].mean())


def dvh_errors(dose: FloatArray, features: Features) -> FloatArray:
    """In D0.1cc and the mean of each organ, and D99, D95 and D1 of each target. There is no dose outside the body."""
    predicted, planned, unknown = (
        features.volume(values).ravel() for values in (dose, features.dose, ~features.planned)
    )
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


def errors(dose: FloatArray, quick_plan: FloatArray, features: Features) -> FloatArray:
    """One patient's `ERRORS`, from two doses in the body's voxels."""
    in_voxels = np.array([dose_error(dose, features), dose_error(quick_plan, features)]) / _UNITS
    by_point = np.array([dvh_errors(dose, features), dvh_errors(quick_plan, features)]).T / _UNITS
    points, in_dvhs = len(by_point) / _USUAL_POINTS, by_point.sum(axis=0) / _USUAL_POINTS
    return ERRORS.pack(patients=1, in_voxels=in_voxels, points=points, in_dvhs=in_dvhs)


def scores(total: Total, reference_gy: float) -> Scores:
    """From the sum of the patients' `errors`."""
    sums = ERRORS.unpack(total.value)
    ratios = [
        ((METRIC.name, PLAN_DOSE_SCORE), sums.in_voxels, sums.patients),
        ((DVH_SCORE, PLAN_DVH_SCORE), sums.in_dvhs, sums.points),
    ]
    return {
        name: value
        for names, summed, count in ratios
        for name, error, unit in zip(names, summed, _UNITS * reference_gy, strict=True)
        if (value := ratio(error, float(count), total.noise_sd, unit=float(unit)))
    }
