"""Digests by which a front end that keeps a result can tell that it no longer holds. None opens a patient's file."""

import hashlib
from pathlib import Path

from rtfed.schema.cohort_settings import MAPPING_FILE, SETTINGS_FILE, settings_folder
from rtfed_client.cohorts import added_cohorts
from rtfed_client.home import SiteHome


def digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode(errors="backslashreplace")).hexdigest()[:32]


def exclusions_stamp(home: SiteHome) -> str:
    return digest(sorted(home.ledger.excluded()) if home.has_joined else [])


def cohort_stamp(home: SiteHome, name: str) -> str:
    """Of what `add` has settled, the two files of settings, and the clinical table."""
    if (cohort := added_cohorts(home.folder).get(name)) is None:
        return ""
    files = [cohort.settings_place / SETTINGS_FILE, cohort.settings_place / MAPPING_FILE]
    files += [settings_folder(cohort.path) / cohort.table.file] if cohort.table else []
    return digest((cohort.model_dump_json(exclude={"signs"}), [*map(_state, files)]))


def budgets_stamp(home: SiteHome) -> str:
    return digest((home.ledger.last_change_of_budgets(), exclusions_stamp(home), home.policy))


def proposal_stamp(home: SiteHome, cohort: str) -> str:
    return digest((cohort_stamp(home, cohort), budgets_stamp(home)))


def _state(file: Path) -> tuple[int, ...] | None:
    try:
        status = file.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns
