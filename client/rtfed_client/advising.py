"""Applies a model at a site: with its sign-off, its scores here, and a cohort's structure names and similar cases."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextvars import Context, copy_context
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

from rtfed.checking.remarks import some_of
from rtfed.errors import InputError
from rtfed.events import progress, reporting_to
from rtfed.exporters.request import Format, TradeOff
from rtfed.planning.protocol import load_protocol
from rtfed.schema.cohort_settings import SETTINGS_FILE, CohortSettings, read_settings, settings_folder
from rtfed.schema.patient import Record
from rtfed.schema.patient_ids import canonical_id
from rtfed.studies.predict import find_new_patients, predict_all
from rtfed_client import kept_advice
from rtfed_client.cohorts import added_cohort
from rtfed_client.erasure import is_excluded, without_excluded
from rtfed_client.home import SiteHome
from rtfed_client.results import evidence_here
from rtfed_client.signoffs import ChosenModel, choose_model

T = TypeVar("T")


@dataclass(frozen=True)
class Asked:
    """What a prediction is to heed and to give, beyond its page."""

    targets_gy: Mapping[str, float] = field(default_factory=dict)
    cohort: str | None = None
    """It lends its structure names and similar cases."""
    formats: Sequence[Format] = ()
    protocol: str | None = None
    trade_off: TradeOff | None = None


@dataclass(frozen=True)
class _Noted:
    """A sink that keeps the notes, and passes the progress on to the sink of `outer`."""

    outer: Context
    notes: list[str] = field(default_factory=list)

    def note(self, text: str) -> None:
        self.notes.append(text)

    def progress(self, items: Iterable[T], description: str, total: int) -> Iterator[T]:
        return self.outer.run(progress, items, description, total)


def with_names_of(home: SiteHome, cohort: str | None, given: CohortSettings) -> CohortSettings:
    if cohort is None:
        return given
    return replace(given, structures=added_cohort(home.folder, cohort).settings().structures.under(given.structures))


def predict(home: SiteHome, model: ChosenModel, patients: Path, out: Path, settings: Path | None, asked: Asked) -> Path:
    """Returns the page's path."""
    given = with_names_of(home, asked.cohort, read_settings(patients, settings))
    return _predict(home, model, find_new_patients(model.file, patients, given, asked.targets_gy), out, asked)


def advise(home: SiteHome, model: str, patients: Path | None, patient_id: str, asked: Asked) -> kept_advice.KeptAdvice:
    """For one patient, into the home. Without `patients` they are in the cohort. The only patient needs no ID."""
    chosen = choose_model(home, model)
    cohort, noted = added_cohort(home.folder, asked.cohort) if asked.cohort else None, _Noted(copy_context())
    if cohort and (patients is None or patients.resolve() == cohort.path.resolve()):
        patients, settings = cohort.path, cohort.settings()
    elif patients is not None:
        settings = with_names_of(home, asked.cohort, read_settings(patients))
        has_its_own = (settings_folder(patients) / SETTINGS_FILE).exists()
        if cohort and chosen.file.card.study.table.columns and not has_its_own:
            settings = _with_columns_of(cohort.settings(), settings)
            noted.note(f'The table\'s headers, units and codes were read as those of the cohort "{asked.cohort}".')
    else:
        raise InputError("Say where the patient is: choose a cohort, or give their folder or table.")
    with kept_advice.new_folder(home) as folder:
        record = _the_one(find_new_patients(chosen.file, patients, settings, asked.targets_gy), patient_id, patients)
        if is_excluded(home, record.id):
            raise InputError("This patient is excluded, so rtfed keeps nothing of theirs, and no advice either.")
        with reporting_to(noted):
            _predict(home, chosen, [record], folder, asked)
        return kept_advice.keep(folder, record.id, model, noted.notes)


def _with_columns_of(lender: CohortSettings, given: CohortSettings) -> CohortSettings:
    """Without them, a clinic's 1 for no would be read as yes. Where the rows lie in the file is not lent."""
    table = given.table.model_copy(update=lender.table.model_dump(include={"id", "decimal", "date_order", "missing"}))
    return replace(given, table=table, columns=lender.columns)


def _the_one(records: Sequence[Record], patient_id: str, place: Path) -> Record:
    """Another spelling will do only if it can mean nobody else."""
    found = [record for record in records if record.id == patient_id or not patient_id]
    found = found or [record for record in records if canonical_id(record.id) == canonical_id(patient_id)]
    if not found:
        raise InputError(f'{place} has no patient "{patient_id}".')
    if len(found) > 1:
        listed = some_of([record.id for record in found], 5)
        raise InputError(f"{place} has {len(found):,} patients who could be meant ({listed}). Give the patient's ID.")
    return found[0]


def _predict(home: SiteHome, model: ChosenModel, records: Sequence[Record], out: Path, asked: Asked) -> Path:
    lent, table = added_cohort(home.folder, asked.cohort) if asked.cohort else None, model.file.card.study.table
    return predict_all(
        model.file,
        records,
        out,
        targets_gy=asked.targets_gy,
        cohort=(lambda: without_excluded(home.folder, lent.records(table))) if lent else None,
        here=evidence_here(home, model.file),
        formats=asked.formats,
        protocol=load_protocol(asked.protocol) if asked.protocol else None,
        trade_off=asked.trade_off,
        sign_off=model.signature,
    )
