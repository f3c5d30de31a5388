"""Applies a model to new patients, with the structure names and similar cases of one of the site's cohorts."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from rtfed.readers.cohort import find_patients
from rtfed.schema.cohort_settings import read_settings
from rtfed.studies.model_file import load_model
from rtfed.studies.predict import predict_all
from rtfed_client.cohorts import added_cohort
from rtfed_client.erasure import without_excluded


def predict(
    home: Path,
    model: Path,
    patients: Path,
    out: Path,
    *,
    targets_gy: Mapping[str, float],
    cohort: str | None,
    settings_folder: Path | None,
) -> Path:
    file = load_model(model)
    table, settings = file.card.study.table, read_settings(patients, settings_folder)
    lent = None if cohort is None else added_cohort(home, cohort)
    names = lent.settings().structures.under(settings.structures) if lent else settings.structures
    settings = replace(settings, structures=names.with_targets(targets_gy), dose_optional=True)
    records = find_patients(patients, columns=table.without_outcomes(), settings=settings)
    similar = (lambda: without_excluded(home, lent.records(table))) if lent else None
    return predict_all(file, records, out, targets_gy=targets_gy, cohort=similar)
