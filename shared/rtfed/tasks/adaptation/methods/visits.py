"""The PET and dose columns of the adaptation table, from a DICOM export of each visit."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rtfed.arrays import IntArray
from rtfed.dosimetry import radiomics
from rtfed.dosimetry.dvh import Dvh
from rtfed.errors import InputError
from rtfed.events import progress, say
from rtfed.readers.cohort import find_files, find_patients, natural_order
from rtfed.report.files import as_csv, write_csv
from rtfed.report.folder import claim_table
from rtfed.schema.cohort_settings import read_settings
from rtfed.schema.columns import TableSchema
from rtfed.schema.patient import LUNGS, Imaging, Record, Structure, Unusable, Value
from rtfed.tasks.adaptation.features import WEEKS
from rtfed.tasks.adaptation.methods.courses import ALPHA_BETA_GY, FRACTIONS
from rtfed.tasks.adaptation.settings import DOSE, GEUDS, WEEK
from rtfed.terminal import printable

PET = ("mtv", "glszm_gln", "glrlm_rln")
DERIVED = (*PET, *GEUDS, DOSE)
MTV_SHARE_OF_PEAK = 0.4
SUV_BIN = 0.25
GEUD_EXPONENTS = (-10, 1)
_MOST_OUTSIDE = 0.01

Rows = dict[float, dict[str, Value]]
"""One patient's, by week."""


class Period(NamedTuple):
    """Ten fractions of a plan."""

    dose_gy: float
    geuds_gy: list[float]


def pet_columns(imaging: Imaging, tumour: Structure) -> dict[str, Value]:
    """On the 2.5 mm working grid, so that scanners with other voxels give comparable textures."""
    if imaging.load_pet is None:
        return {}
    voxels = tumour.region.voxels(imaging.grid)
    suv = imaging.load_pet().at(imaging.grid.voxels_to_mm(voxels))
    if np.isnan(suv).any() or suv.max() <= 0:
        raise Unusable(f'"{tumour.name}" is not wholly inside the PET, or has no uptake.')
    avid = suv >= MTV_SHARE_OF_PEAK * suv.max()
    index = np.array(np.unravel_index(voxels[avid], imaging.grid.shape))
    index -= index.min(axis=1, keepdims=True) - 1
    box = np.zeros(index.max(axis=1) + 2)
    box[tuple(index)] = suv[avid]
    found = radiomics.textures(box, box > 0, imaging.grid.spacing_mm, bin_width=SUV_BIN)
    textures = found["glszm: GrayLevelNonUniformity"], found["glrlm: RunLengthNonUniformity"]
    return dict(zip(PET, (float(avid.sum() * imaging.grid.voxel_cc), *textures), strict=True))


def period_of(imaging: Imaging, tumour: Structure) -> Period | None:
    if imaging.dose is None:
        if imaging.dose_fault:
            raise Unusable(imaging.dose_fault)
        return None
    prescriptions_gy = [target.prescription_gy or 0 for target in imaging.targets]
    if not (imaging.fractions and prescriptions_gy):
        raise Unusable("the number of fractions or the prescription is unknown. Export the plan and its target.")
    voxels = np.setdiff1d(_lung_voxels(imaging), tumour.region.voxels(imaging.grid))
    lung_gy = imaging.dose.at(imaging.grid.voxels_to_mm(voxels))
    of_tumour = tumour.region.dvh(imaging.dose)
    if not len(voxels) or np.isnan(lung_gy).mean() > _MOST_OUTSIDE or of_tumour.outside_percent > 100 * _MOST_OUTSIDE:
        raise Unusable("the dose does not cover the lungs and the tumour. Calculate it on a larger grid.")
    of_lung = Dvh.of_voxels(lung_gy[np.isfinite(lung_gy)], imaging.grid.voxel_cc)
    tissues, fractions = zip((of_tumour, of_lung), ALPHA_BETA_GY, GEUD_EXPONENTS, strict=True), imaging.fractions
    of_plan_gy = [dvh.eqd2(fractions, alpha_beta_gy=ratio_gy).geud_gy(a) for dvh, ratio_gy, a in tissues]
    return Period(max(prescriptions_gy) / fractions, [FRACTIONS / fractions * geud_gy for geud_gy in of_plan_gy])


def derived_rows(visits: Mapping[int, Record], tumour_name: str) -> Rows:
    """The plan of week 0 goes on until week 4, unless week 2 has another. Week 4's plan is the adapted one."""
    rows: Rows = {week: {} for week in WEEKS}
    periods: dict[int, Period | None] = {}
    for week, record in visits.items():
        try:
            imaging = record.load().require_imaging()
            tumour = imaging.organ(tumour_name)
            if tumour is None:
                raise Unusable(f'there is no structure "{tumour_name}". Name the tumour with --tumour.')
            rows[week] |= pet_columns(imaging, tumour)
            periods[week] = period_of(imaging, tumour) if week < WEEKS[-1] else None
        except Unusable as error:
            raise Unusable(f"week {week}: {error}") from None
    if not (first := periods.get(0)):
        raise Unusable("week 0 has no plan with a dose.")
    so_far_gy = np.zeros(2)
    for week, period in zip(WEEKS, (first, periods.get(2) or first, periods.get(4), None), strict=True):
        rows[week].update(zip(GEUDS, so_far_gy.tolist(), strict=True))
        if period is None:
            break
        rows[week][DOSE] = period.dose_gy
        so_far_gy += period.geuds_gy
    return {week: row for week, row in rows.items() if row}


def write_table(
    path: Path, csv: Path, *, tumour_name: str, table: Path | None, schema: TableSchema, settings_folder: Path | None
) -> None:
    """`path` holds the folders `week-0` to `week-6`. Of `table`, the schema's other columns are carried over."""
    if schema.rows_by != WEEK:
        raise InputError("--study must be an adaptation study.")
    if not (path / "week-0").is_dir():
        raise InputError(f"{path} has no folder week-0. Expected week-0, week-2 and week-4, each a DICOM export.")
    others = {
        name: column.model_copy(update={"optional": name != WEEK})
        for name, column in schema.columns.items()
        if name not in DERIVED and not column.sources
    }
    headers = ["patient_id", *(others if table else [WEEK]), *DERIVED]
    if table and csv.exists() and csv.samefile(table):
        raise InputError(f"{csv} is the table to read, which this would overwrite. Give --csv another name.")
    claim_table(csv, as_csv(headers, []))
    settings = read_settings(path, settings_folder)
    lenient = schema.model_copy(update={"columns": others, "eligible": (), "in_order": ()})
    listed = {record.id: record for record in find_patients(table, columns=lenient, settings=settings)} if table else {}
    visits: dict[str, dict[int, Record]] = defaultdict(dict)
    for week in WEEKS:
        for record in find_files(folder, settings) if (folder := path / f"week-{week}").is_dir() else ():
            visits[record.id][week] = record

    lines = []
    everyone = sorted(visits.keys() | listed.keys(), key=natural_order)
    for patient_id in progress(everyone, "Measuring visits", len(everyone)):
        try:
            rows = derived_rows(visits[patient_id], tumour_name)
            if table and patient_id not in listed:
                say(printable(f"{patient_id} has no row in {table.name}."))
            for row in listed[patient_id].load().rows if patient_id in listed else ():
                rows.setdefault(float(str(row[WEEK])), {}).update(row)
        except Unusable as error:
            say(printable(f"Left out {patient_id}: {error}"))
            continue
        lines += [[patient_id, *(_cell({**rows[w], WEEK: w}.get(name)) for name in headers[1:])] for w in sorted(rows)]
    if not lines:
        raise InputError(f"{path}: no patient could be read.")
    write_csv(csv, headers, lines)
    say(f"Wrote {len({line[0] for line in lines})} of {len(everyone)} patients to {csv}.")


def _lung_voxels(imaging: Imaging) -> IntArray:
    if not (lungs := imaging.parts(LUNGS)):
        raise Unusable("expected the structure Lungs, or Lung_L and Lung_R. Map their names in structures.toml.")
    return np.concatenate([lung.region.voxels(imaging.grid) for lung in lungs])


def _cell(value: Value) -> str | float | None:
    return float(f"{value:.7g}") if isinstance(value, float) else None if value is None else str(value)
