"""A patient's row, with points of each organ's DVH."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rtfed.schema.patient import Patient, Unusable
from rtfed.tabular.rows import Row, column_notices, dvh_of, row_of
from rtfed.tasks.describe.settings import Organs, Settings

PERCENTS = np.array([2, 10, 20, 35, 50, 65, 80, 90, 98])
"""The volumes at which a DVH is described. With noise, every other one."""


def reads(settings: Settings) -> list[str]:
    doses = [f"The DVHs of: {', '.join(settings.organs)}"] if settings.organs else []
    return [f"The columns: {', '.join(settings.table.columns | settings.columns) or 'none'}", *doses]


def feature_settings(settings: Settings) -> Organs:
    return Organs(table=settings.table, dvh_sets=settings.dvh_sets, organs=settings.organs)


def features_of(patient: Patient, settings: Settings, /, *, labelled: bool) -> Row:
    doses_gy = np.full((len(settings.organs), len(PERCENTS)), np.nan)
    for index, organ in enumerate(settings.organs):
        with contextlib.suppress(Unusable):  # The patient is still counted, and `notices` says who lacks what.
            doses_gy[index] = dvh_of(patient.imaging, organ).dose_at_percent_gy(PERCENTS)
    return replace(row_of(patient, settings), doses_gy=doses_gy)


def notices(patients: Sequence[Row], settings: Settings) -> list[str]:
    lacking = np.sum([np.isnan(row.doses_gy[:, 0]) for row in patients], axis=0)
    organs = [
        f"{count} of the {len(patients)} patients here have no usable DVH of {organ}, and are not in its band."
        for organ, count in zip(settings.organs, lacking, strict=True)
        if count
    ]
    return [*column_notices(patients, settings, list(settings.columns)), *organs]
