"""A patient's row, with points of each organ's DVH."""

import contextlib
from dataclasses import replace

import numpy as np

from rtfed.schema.patient import Patient, Unusable
from rtfed.tabular.rows import Row, dvh_of, row_of
from rtfed.tasks.describe.settings import Settings

PERCENTS = np.array([2, 10, 20, 35, 50, 65, 80, 90, 98])
"""The volumes at which a DVH is described. With noise, every other one."""


def features_of(patient: Patient, settings: Settings, /, *, labelled: bool) -> Row:
    doses_gy = np.full((len(settings.organs), len(PERCENTS)), np.nan)
    for index, organ in enumerate(settings.organs):
        with contextlib.suppress(Unusable):  # The patient is still counted, and `notices` says who lacks what.
            doses_gy[index] = dvh_of(patient.imaging, organ).dose_at_percent_gy(PERCENTS)
    return replace(row_of(patient, settings), doses_gy=doses_gy)
