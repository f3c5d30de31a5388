"""Simulated planning styles: a site spares each organ harder, or less hard, than the plans really did."""

import zlib
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import ndimage

from rtfed.anatomy.names import unsided
from rtfed.arrays import FloatArray
from rtfed.dosimetry.grid import Volume
from rtfed.schema.patient import Patient, Record, Unusable

GREATEST_CHANGE = 0.25
_REACH_MM = 6.0


def styled(record: Record, style: int) -> Record:
    stamp = record.stamp and f"{record.stamp} style {style} {GREATEST_CHANGE} {_REACH_MM}"
    return replace(record, load=partial(_restyle, record, style), stamp=stamp)


def organ_change(style: int, organ: str) -> float:
    """The fraction by which a style changes an organ's dose, the same on both sides."""
    return float(np.random.default_rng([style, zlib.crc32(unsided(organ).encode())]).uniform(-1, 1)) * GREATEST_CHANGE


def _restyle(record: Record, style: int) -> Patient:
    patient = record.load()
    imaging = patient.require_imaging()
    if imaging.dose is None or not imaging.targets:
        raise Unusable("a planning style needs a dose and targets.")
    grid = imaging.grid

    def blurred(field: FloatArray) -> FloatArray:
        return np.asarray(ndimage.gaussian_filter(field, _REACH_MM / np.array(grid.spacing_mm), truncate=2.5))

    change, in_target = np.zeros((2, *grid.shape), np.float32)
    for structure in imaging.structures:
        if structure.prescription_gy is not None:
            in_target.ravel()[structure.region.voxels(grid)] = 1
        elif structure.standard_name and structure.region is not imaging.body:
            change.ravel()[structure.region.voxels(grid)] = organ_change(style, structure.standard_name)
    freedom = np.maximum(1 - 2 * blurred(in_target), 0) * (1 - in_target)
    field = np.clip(1.5 * blurred(change), -GREATEST_CHANGE, GREATEST_CHANGE) * freedom
    dose = imaging.dose
    if dose.grid != grid:
        points_mm = dose.grid.voxels_to_mm(np.arange(dose.values.size))
        field = np.nan_to_num(Volume(grid, field).at(points_mm)).reshape(dose.grid.shape)
    return replace(patient, imaging=replace(imaging, dose=Volume(dose.grid, dose.values * (1 + field))))
