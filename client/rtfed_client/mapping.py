"""Saves a cohort's mapping where the commands read it.

If the files there are read-only, or are another cohort's too, that becomes a folder in the home.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path

from rtfed.checking.choices import Choice, Key, ReadOnly, save_choices, settings_with
from rtfed.errors import InputError
from rtfed.files import private_folder, write_whole
from rtfed.locks import in_turn
from rtfed.readers.tables.choosing import is_table, open_table
from rtfed.schema.cohort_settings import MAPPING_FILE, SETTINGS_FILE, read_settings, settings_folder
from rtfed.schema.patient_ids import canonical_id
from rtfed_client.cohorts import (
    OWN_SETTINGS,
    AddedCohort,
    changing_cohorts,
    check_name,
    check_path,
    own_settings,
    settings_for,
    sharing_settings,
    stored_cohort,
)


def save_mapping(home: Path, name: str, choices: Sequence[Choice], *, may_move: bool) -> None:
    """It cannot change who a patient is, on which the budgets rest."""
    with _editing(home):
        cohort = stored_cohort(home, name)
        check_path(cohort.path)
        if settings_with(cohort.settings_place, choices).table.on_layout != cohort.settings().table.on_layout:
            raise InputError("The table's file, header and ID column are settled when the cohort is added.")
        try:
            if cohort.settings_folder is None:  # A folder that was named for several cohorts is meant for them all.
                _require_unshared(home, name, cohort)
            save_choices(cohort.settings_place, choices)
        except ReadOnly:
            if not may_move:
                raise
            save_choices(own := _copied(home, name, cohort.settings_place), choices)
            with changing_cohorts(home) as cohorts:
                if name not in cohorts or cohorts[name].path != cohort.path:
                    raise InputError("The cohort was changed meanwhile, so nothing was saved.") from None
                cohorts[name] = cohorts[name].model_copy(update={"settings_folder": own})


def save_id_column(home: Path, name: str, path: Path, settings: Path | None, file: str, header: str) -> Path | None:
    """Before an `add`, and only if the table can be read by it. Returns the folder of settings for that `add`."""
    check_name(name)
    check_path(path)
    with _editing(home):
        settings = settings_for(home, name, path, settings)
        read_settings(path, settings)
        place = settings or settings_folder(path)
        choices = [Choice(("table", "id"), header), *([] if is_table(path) else [Choice(("table", "file"), file)])]
        open_table(path, replace(settings_with(place, choices), at_site=True))
        try:
            _require_unshared(home, name, AddedCohort(path=path, settings_folder=settings))
            save_choices(place, choices)
        except ReadOnly:
            save_choices(settings := _copied(home, name, place), choices)
    return settings


def forget_patient(home: Path, patient_id: str) -> None:
    """Deletes their own entries from the settings that the home keeps."""
    with _editing(home):
        for folder in (home / OWN_SETTINGS).glob("*"):
            settings = read_settings(folder)
            own: list[Key] = [("patients", one) for one in settings.structures.patients]
            own += [("plans", "patients", one) for one in settings.plans.patients]
            save_choices(
                folder, [Choice(key, None) for key in own if canonical_id(key[-1]) == canonical_id(patient_id)]
            )


def _require_unshared(home: Path, name: str, cohort: AddedCohort) -> None:
    """Else one table's units, codes or ID column would become another's."""
    if (place := cohort.settings_place) != own_settings(home, name) and (
        others := sharing_settings(home, name, cohort)
    ):
        raise ReadOnly(f'The settings in {place} are also those of "{others[0]}", which must not change with these.')


def _editing(home: Path) -> AbstractContextManager[None]:
    return in_turn(private_folder(home) / "settings.lock", "another console")


def _copied(home: Path, name: str, place: Path) -> Path:
    own = own_settings(home, name)
    private_folder(own.parent)
    private_folder(own)
    for file in (SETTINGS_FILE, MAPPING_FILE):
        if (place / file).exists():
            write_whole(own / file, (place / file).read_bytes(), mode=0o600)
        else:
            (own / file).unlink(missing_ok=True)
    return own
