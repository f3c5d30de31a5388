"""The OpenKBP layout: a folder for each patient, with a sparse CSV file for each mask and for the dose."""

import hashlib
import os
from pathlib import Path

import numpy as np

from rtfed.arrays import FloatArray, IntArray
from rtfed.dosimetry.grid import Grid, Volume
from rtfed.schema.patient import Imaging, Patient, Structure, Unusable, VoxelRegion

SIDE = 128
FRACTIONS = 35
MAX_FILE_BYTES = 100 << 20
MAX_DOSE_GY = 200.0
SPACING_FILE = "voxel_dimensions.csv"
BODY_FILE = "possible_dose_mask.csv"
ORGANS = {
    "Brainstem": "Brainstem",
    "SpinalCord": "SpinalCord",
    "RightParotid": "Parotid_R",
    "LeftParotid": "Parotid_L",
    "Esophagus": "Esophagus",
    "Larynx": "Larynx",
    "Mandible": "Bone_Mandible",
}
TARGETS_GY = {"PTV56": 56.0, "PTV63": 63.0, "PTV70": 70.0}
FILES = frozenset({SPACING_FILE, BODY_FILE, *(f"{name}.csv" for name in ("ct", "dose", *ORGANS, *TARGETS_GY))})


def is_patient(folder: Path) -> bool:
    """False too for a folder that cannot be entered, where `Path.is_file` would raise."""
    return any(os.path.isfile(folder / name) for name in (SPACING_FILE, BODY_FILE, "PTV70.csv"))  # noqa: PTH113


def id_of(folder: Path) -> str:
    """The folder's name. One unpacked from an old zip may not be UTF-8, and could be neither hashed nor written."""
    return os.fsencode(folder.resolve().name).decode(errors="backslashreplace")


def read_patient(folder: Path) -> Patient:
    grid = Grid((SIDE, SIDE, SIDE), _read_spacing_mm(folder / SPACING_FILE))
    structures = [
        Structure(name, ORGANS.get(name), VoxelRegion(voxels), TARGETS_GY.get(name))
        for name in (*ORGANS, *TARGETS_GY)
        if (path := folder / f"{name}.csv").exists() and len(voxels := _read_mask(path))
    ]
    body = _read_mask(folder / BODY_FILE)
    dose = _read_dose(path, grid) if (path := folder / "dose.csv").exists() else None
    if dose is not None:
        for target in (structure for structure in structures if structure.prescription_gy):
            treated = np.intersect1d(target.region.voxels(grid), body, assume_unique=True)
            if np.count_nonzero(dose.values.ravel()[treated]) < 0.99 * len(treated):
                raise Unusable(f"{path} has no dose in part of {target.name}. Was the file cut short?")
    marks = frozenset() if dose is None else frozenset({hashlib.sha256(dose.values.tobytes()).hexdigest()})
    imaging = Imaging(grid, tuple(structures), VoxelRegion(body), dose, FRACTIONS)
    return Patient(id_of(folder), imaging, marks=marks)


def file_to_grid_index(index: IntArray) -> IntArray:
    """The files run (front to back, right to left, head to foot); rtfed's grids run (z, y, x)."""
    y, x, down = np.unravel_index(index, (SIDE, SIDE, SIDE))
    return np.ravel_multi_index((SIDE - 1 - down, y, x), (SIDE, SIDE, SIDE))


def _read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise Unusable(f"{path}: larger than the limit of {MAX_FILE_BYTES >> 20} MB.")
        return path.read_text(encoding="utf-8-sig")
    except FileNotFoundError:
        raise Unusable(f"{path} is missing. Every patient in OpenKBP's layout needs it.") from None
    except UnicodeDecodeError:
        raise Unusable(f"{path}: not UTF-8 text. Restore the file from its source.") from None


def _read_spacing_mm(path: Path) -> tuple[float, float, float]:
    try:
        y, x, z = map(float, _read_text(path).split())
        if all(0.1 <= size <= 20 for size in (x, y, z)):
            return z, y, x
    except ValueError:
        pass
    raise Unusable(f"{path}: expected three voxel sizes from 0.1 to 20 mm, one on each line.")


def _read_rows(path: Path, columns: int) -> tuple[IntArray, FloatArray]:
    """The grid index of each row, and its first `columns` numbers."""
    header, _, body = _read_text(path).partition("\n")
    if header.replace('"', "").replace(" ", "") != ",data":
        raise Unusable(f'{path}: the first line is {header[:40]!r}; expected ",data", with commas between columns.')
    if not body.strip():
        return np.empty(0, np.int64), np.empty((0, columns))
    try:
        rows = np.loadtxt(
            body.splitlines(), delimiter=",", quotechar='"', comments=None, usecols=range(columns), ndmin=2
        )
    except ValueError as error:
        raise Unusable(f"{path} is damaged ({str(error).rstrip('.')}). Restore the file from its source.") from None
    if body.count(",") != len(rows):
        raise Unusable(f"{path} is damaged (a row does not have two columns). Restore the file from its source.")
    index = rows[:, 0]
    if not ((index >= 0) & (index < SIDE**3) & (index == np.floor(index))).all():
        raise Unusable(f"{path}: a voxel index is not a whole number from 0 to {SIDE**3 - 1}.")
    return file_to_grid_index(index.astype(np.int64)), rows


def _read_mask(path: Path) -> IntArray:
    """An empty organ counts as not contoured. Without a target or the body, every prediction would be wrong."""
    voxels = np.unique(_read_rows(path, 1)[0])
    if not len(voxels) and path.stem not in ORGANS:
        raise Unusable(f"{path} lists no voxels. Restore the file from its source.")
    return voxels


def _read_dose(path: Path, grid: Grid) -> Volume:
    voxels, rows = _read_rows(path, 2)
    dose_gy = rows[:, 1]
    if not dose_gy.any() or not ((dose_gy >= 0) & (dose_gy <= MAX_DOSE_GY)).all():
        raise Unusable(f"{path}: expected doses from 0 to {MAX_DOSE_GY:g} Gy, not all of them zero. Is it in cGy?")
    values = np.zeros(grid.shape, np.float32)
    values.ravel()[voxels] = dose_gy
    if (values.ravel()[voxels] != dose_gy.astype(np.float32)).any():
        raise Unusable(f"{path}: a voxel is listed twice, with different doses.")
    return Volume(grid, values)
