"""The check of an added cohort: read as it is settled, without the excluded patients, and again under other choices."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache, cached_property, partial

from rtfed.checking.choices import Choice, settings_with
from rtfed.checking.column_uses import ColumnUse, column_use, value_in_words
from rtfed.checking.effects import Effect, concerned_by, effect_of, examine_some
from rtfed.checking.findings import Findings, Verdict, examine
from rtfed.checking.name_uses import NameUse, name_uses
from rtfed.errors import InputError
from rtfed.readers.cohort import find_files, natural_order
from rtfed.readers.dicom.patients import Export
from rtfed.readers.tables.choosing import open_table
from rtfed.readers.tables.layout import Table
from rtfed.schema.cohort_settings import CohortSettings, name_key
from rtfed.schema.patient import Unusable, Value
from rtfed.schema.patient_ids import canonical_id
from rtfed.schema.study import Study
from rtfed.studies.cache import default_cache
from rtfed.studies.registry import load_study, task_names
from rtfed_client.cohorts import AddedCohort, added_cohort, stored_cohort
from rtfed_client.home import SiteHome
from rtfed_client.offers import offered_as
from rtfed_client.recognition import recognise
from rtfed_client.stamps import cohort_stamp, exclusions_stamp

_MOST_DOSES = 12


@dataclass(frozen=True)
class CheckedPatient:
    verdict: Verdict
    names: list[NameUse]
    plans: dict[str, str]
    """Each that has a dose, in words, by what the settings call it."""
    is_dicom: bool


@dataclass(frozen=True)
class Checked:
    """It names patients, so it must not be shown once `exclusions` is no longer the home's stamp."""

    name: str
    cohort: AddedCohort
    purpose: str
    """An offer's ID or a task; empty for no study."""
    study: Study | None
    findings: Findings | None
    """None if the cohort cannot be read as the study needs it."""
    fault: str
    table: Table | None
    is_included: Callable[[str], bool]
    excluded: list[str]
    """The IDs that were met and passed over."""
    effect: Effect | None
    """Beside the check before it."""
    time: datetime
    exclusions: str
    stamp: str

    @property
    def columns(self) -> list[str]:
        """Those of the study that are read from the table."""
        return [name for name, column in self.study.table.columns.items() if not column.sources] if self.study else []

    @cached_property
    def doses_gy(self) -> list[float]:
        """The commonest prescriptions, and those that are proposed for a target in doubt."""
        verdicts, uses = (self.findings.verdicts, self.findings.names) if self.findings else ([], [])
        doses = Counter(gy for verdict in verdicts for gy in verdict.targets_gy.values())
        doses.update(gy for use in uses for patient_id in use.doubts if (gy := use.proposed_gy(patient_id)))
        return sorted((gy for gy, _ in doses.most_common(_MOST_DOSES)), reverse=True)

    @cached_property
    def with_several_plans(self) -> set[str]:
        exports = (record.load for record in (self.findings.files if self.findings else ()))
        return {one.patient_id for one in exports if isinstance(one, Export) and len(one.plan_paths()) > 1}

    def names(self, settings: CohortSettings) -> list[NameUse]:
        """Those first that need a person. With them come the mapping's names that no patient was seen with."""
        uses = sorted(self.findings.names if self.findings else (), key=lambda use: not use.needs_a_person)
        return _with_unseen(uses, settings.structures.names)

    def patient(self, patient_id: str, settings: CohortSettings) -> CheckedPatient:
        """It reads the headers of their plans."""
        findings = self.findings
        if not findings or not (verdict := next((one for one in findings.verdicts if one.id == patient_id), None)):
            raise InputError("The latest check of this cohort has no such patient.")
        uses = name_uses([one for one in findings.surveys if one.id == patient_id], settings.structures)
        export, plans = next((one.load for one in findings.files if one.id == patient_id), None), {}
        if isinstance(export, Export):
            with suppress(Unusable, OSError):  # The verdict says why.
                plans = {name: str(part) for name, part in export.dosed_plans().items()}
        names = _with_unseen(uses, settings.structures.patients.get(patient_id, {}))
        return CheckedPatient(verdict, names, plans, isinstance(export, Export))

    def value_in_words(self, column: str, value: Value) -> str:
        assert self.findings
        return value_in_words(self.findings.columns.columns[column], value)

    def column(self, name: str, settings: CohortSettings) -> ColumnUse:
        assert self.study and self.table
        return column_use(name, self.study.table, self.table, settings, self.is_included)


@dataclass(frozen=True)
class Tried:
    """What choices would do."""

    concerned: int
    """The patients who may be read differently. Of those with files, only a few are tried."""
    effect: Effect
    names: list[NameUse]


def _with_unseen(uses: Sequence[NameUse], mapped: Iterable[str]) -> list[NameUse]:
    seen = {name_key(use.name) for use in uses}
    return [*uses, *(NameUse(name, settled=True) for name in mapped if name not in seen)]


def check_cohort(home: SiteHome, name: str, purpose: str, earlier: Checked | None) -> Checked:
    study = _study(home, purpose)
    cohort = added_cohort(home.folder, name)
    is_first = earlier is None or earlier.purpose != purpose
    time, stamp, exclusions = datetime.now(UTC), cohort_stamp(home, name), exclusions_stamp(home)
    excluded: list[str] = []
    is_included, settings = _test_of_inclusion(home, cohort, excluded), cohort.settings()
    findings, fault, table = None, "", None
    try:
        findings = examine(cohort.path, study, settings, wanted=is_included)
    except InputError as error:
        fault = str(error)
    if study and study.table.columns:
        with suppress(InputError):  # The findings or the fault say why.
            table = open_table(cohort.path, settings)
    effect = effect_of(earlier.findings, findings) if findings and earlier and not is_first else None
    return Checked(
        name, cohort, purpose, study, findings, fault, table, is_included, [*excluded], effect, time, exclusions, stamp
    )


def _study(home: SiteHome, purpose: str) -> Study | None:
    if not purpose:
        return None
    return load_study(purpose) if purpose in task_names() else offered_as(home, purpose).terms.study


def _test_of_inclusion(home: SiteHome, cohort: AddedCohort, met: list[str]) -> Callable[[str], bool]:
    """It notes in `met` whom it has refused."""
    if not home.has_joined:
        return lambda patient_id: True
    if home.ledger.former_keys():
        recognise(home, cohort.patient_ids(), cohort)
    home.ledger.enter_cache(default_cache())
    barred, pseudonyms = home.ledger.excluded(), home.pseudonyms

    @cache
    def is_included(patient_id: str) -> bool:
        if is_barred := bool(barred) and pseudonyms.patient(patient_id) in barred:
            met.append(patient_id)
        return not is_barred

    return is_included


def chosen_settings(home: SiteHome, name: str, choices: Sequence[Choice]) -> CohortSettings:
    cohort = stored_cohort(home.folder, name)
    return cohort.settings(settings_with(cohort.settings_place, choices))


def try_choices(home: SiteHome, checked: Checked, choices: Sequence[Choice]) -> Tried:
    """Beside the settings as they are saved now. It writes none."""
    settings = chosen_settings(home, checked.name, choices)
    path, before = checked.cohort.path, checked.findings
    if before:
        files, concerned = before.files, concerned_by(choices, before)
    else:
        files = find_files(path, settings)
        spellings = [*(record.id for record in files), *(checked.table.ids if checked.table else ())]
        everyone = {canonical_id(spelling): spelling for spelling in reversed(spellings)}
        concerned = sorted(filter(checked.is_included, everyone.values()), key=natural_order)
    again = partial(examine_some, path, checked.study, files, concerned)
    if checked.stamp != cohort_stamp(home, checked.name):
        try:
            before = again(chosen_settings(home, checked.name, ()))
        except InputError:
            before = None
    after = again(settings)
    return Tried(len(concerned), effect_of(before, after), after.names)
