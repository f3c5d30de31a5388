"""A patient as the kbp models see one. Every array has a row for each organ of the study."""

from dataclasses import dataclass

import numpy as np

from rtfed.arrays import BoolArray, FloatArray
from rtfed.schema.patient import Imaging, Patient, Structure, Unusable
from rtfed.tasks.kbp.inputs import input_count, organ_inputs
from rtfed.voxel_dose.anatomy import Anatomy
from rtfed.voxel_dose.voxel_inputs import FALL_OFF, PRIOR_MM, VoxelInputs

PERCENTS = np.arange(1, 100)
SAMPLES = 2 * len(PERCENTS)
"""Voxels for each organ. Sorted by dose and averaged in pairs, they give the dose at each percent."""
HISTOGRAM_POINTS = 20
MOST_OUTSIDE_PERCENT = 5.0
_MOST_VOXELS = 20 * SAMPLES


@dataclass(frozen=True, eq=False)
class Features:
    """Doses are fractions of the study's highest prescription."""

    present: BoolArray
    voxels: FloatArray
    """(organ, sample, input)."""
    histograms: FloatArray
    """(organ, kind, point): quantiles of the distance to the targets in decimetres, then of three expected doses."""
    scalars: FloatArray
    """(organ, one of `SCALARS`)."""
    dvh: FloatArray
    """(organ, percent), of the plan; zero where `planned` is false."""
    planned: BoolArray

    @property
    def prior(self) -> FloatArray:
        """(organ, sample): the untrained guess, the largest prescription x exp(-distance / 20 mm)."""
        return self.voxels[:, :, FALL_OFF]


SCALARS = ("organ's volume", "targets' volume", "overlap with the targets", "share outside the field")


def features_of(patient: Patient, anatomy: Anatomy, /, *, labelled: bool) -> Features:
    imaging = patient.require_imaging()
    scene = anatomy.scene_of(imaging)
    targets, body = scene.targets, scene.body
    organs = {row: organ for row, name in enumerate(anatomy.organs) if (organ := imaging.organ(name))}
    if not organs:
        raise Unusable(f"none of the study's organs is contoured ({', '.join(anatomy.organs)}).")
    if labelled and imaging.dose is None:
        raise Unusable("there is no dose.")

    count = len(anatomy.organs)
    histograms = np.zeros((count, 4, HISTOGRAM_POINTS), np.float32)
    scalars = np.zeros((count, len(SCALARS)), np.float32)
    dvh = np.zeros((count, len(PERCENTS)), np.float32)
    planned = np.zeros(count, bool)
    samples = []
    for row, organ in organs.items():
        whole = scene.named_organs[anatomy.organs[row]]
        voxels = whole if len(whole) <= _MOST_VOXELS else np.random.default_rng(0).choice(whole, _MOST_VOXELS, False)
        expected = targets.expected_dose_gy(voxels, (PRIOR_MM, 8.0, 50.0)) * body.holds(voxels) / anatomy.reference_gy
        distance_dm = targets.union.signed_distance_mm(voxels) / 100
        histograms[row] = np.quantile([distance_dm, *expected], _midpoints(HISTOGRAM_POINTS), axis=1).T
        scalars[row] = (
            np.log10(len(whole) * imaging.grid.voxel_cc / 30),
            np.log10(len(targets.union.voxels) * imaging.grid.voxel_cc / 600),
            targets.union.holds(whole).mean(),
            (targets.union.head_foot_distance_mm(whole) > 0).mean(),
        )
        samples.append(voxels[np.argsort(expected[0], kind="stable")[(_midpoints(SAMPLES) * len(voxels)).astype(int)]])
        if (curve := _planned_dvh_gy(imaging, organ)) is not None:
            dvh[row], planned[row] = curve / anatomy.reference_gy, True
    if labelled and not planned.any():
        raise Unusable("the dose grid covers none of the study's organs.")

    geometric = VoxelInputs(scene, anatomy.beams, anatomy.reference_gy).at(np.concatenate(samples))
    inputs = np.zeros((count, SAMPLES, input_count(anatomy)), np.float32)
    for row, own in zip(organs, np.split(geometric, len(organs)), strict=True):
        inputs[row] = organ_inputs(own, scalars[row], anatomy, row)
    return Features(np.isin(np.arange(count), list(organs)), inputs, histograms, scalars, dvh, planned)


def dvh_of_samples(dose: FloatArray) -> FloatArray:
    """From (organ, sample) to (organ, percent)."""
    hottest_first = np.sort(dose, axis=1)[:, ::-1]
    return (hottest_first[:, ::2] + hottest_first[:, 1::2]) / 2


def _planned_dvh_gy(imaging: Imaging, organ: Structure) -> FloatArray | None:
    if imaging.dose is None:
        return None
    dvh = organ.region.dvh(imaging.dose)
    return dvh.dose_at_percent_gy(PERCENTS) if dvh.outside_percent <= MOST_OUTSIDE_PERCENT else None


def _midpoints(count: int) -> FloatArray:
    return (np.arange(count) + 0.5) / count
