"""Generated patients. Their events follow a made-up logistic risk or, for an LKB model, a made-up LKB one."""

from functools import partial
from typing import cast

import numpy as np
from scipy.special import ndtr

from rtfed.dosimetry.dvh import Dvh
from rtfed.dosimetry.metrics import metric_named
from rtfed.schema import units
from rtfed.schema.patient import Patient, Record, Value
from rtfed.tabular.demo import PATIENTS, records
from rtfed.tasks.outcome.settings import Settings

TD50_SHARE, M, N = 0.5, 0.3, 0.4
"""TD50 is this share of the way up gEUD's range. n is the study's, if that fixes it."""
_VOLUMES = (np.arange(100) + 0.5) / 100


def demo(settings: Settings, seed: int, count: int = PATIENTS) -> list[Record]:
    found = records(settings, [], seed, count=count)
    if not any(analysis.lkb for analysis in settings.models):
        return found
    rng = np.random.default_rng([seed, 7])
    return [Record(record.id, partial(Patient, record.id, None, _with_lkb(record, settings, rng))) for record in found]


def _with_lkb(record: Record, settings: Settings, rng: np.random.Generator) -> dict[str, Value]:
    """An organ's gEUDs come from one DVH. Of several models of an endpoint, the first decides it."""
    row = dict(record.load().clinical)
    dvhs: dict[str, Dvh] = {}
    for analysis, endpoint in reversed(list(zip(settings.models, settings.endpoints, strict=True))):
        if not (lkb := analysis.lkb):
            continue
        names = settings.lkb_columns(lkb)
        columns = [settings.columns[name] for name in names]
        low, high = columns[0].range or (0, 1)
        if lkb.dose in settings.columns:
            dose = cast(float, row[lkb.dose])
        else:
            dvh = dvhs.setdefault(lkb.dose, _dvh(rng))
            highest_gy = min(units.converted((column.range or (0, 1))[1], column.unit, "Gy") for column in columns)
            for name, column in zip(names, columns, strict=True):
                metric = metric_named(name)
                assert metric
                dose_gy = highest_gy * dvh.geud_gy(metric.amount or 1)
                row[name] = max(units.converted(dose_gy, "Gy", column.unit), (column.range or (0, 1))[0])
            dose = units.converted(highest_gy * dvh.geud_gy(1 / (lkb.n or N)), "Gy", columns[0].unit)
        td50 = low + TD50_SHARE * (high - low)
        row[endpoint.event] = float(rng.random() < ndtr((dose - td50) / (M * td50)))
    return row


def _dvh(rng: np.random.Generator) -> Dvh:
    """In shares of the highest dose. A hot region, large or small, falls off to a low bath."""
    peak, bath, width = 0.8 * rng.beta(5, 2), 0.4 * rng.beta(1.5, 3), np.exp(rng.uniform(-2.3, 0.3))
    return Dvh.of_voxels(peak * (bath + (1 - bath) * np.exp(-((_VOLUMES / width) ** 2))), 1.0)
