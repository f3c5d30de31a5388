"""Opens a study: fixes its patients, and charges them its whole cost."""

from collections.abc import Sequence
from dataclasses import dataclass

from rtfed.console import printable
from rtfed.errors import InputError
from rtfed.federation.extraction import Case, LeftOut, extract
from rtfed.federation.prediction import none_usable
from rtfed.federation.studies import load_task, settings_of
from rtfed_client.cohorts import added_cohort
from rtfed_client.home import SiteHome
from rtfed_client.ledger import SameData
from rtfed_client.offers import Offered
from rtfed_client.patients import Participant
from rtfed_client.snapshot import erase, write_snapshot

_MOST_NAMED = 5


@dataclass(frozen=True)
class Candidates:
    """For the admin's eyes only."""

    able: dict[str, Participant]
    over_budget: list[str]
    excluded: list[str]
    unusable: list[LeftOut]


def check_approvable(home: SiteHome, offered: Offered) -> None:
    home.check_current()
    if (state := offered.state) != "pending":
        raise InputError(f"This study is {state} already.")
    if obstacle := offered.obstacle():
        raise InputError(f"{obstacle} The policy is in {home.policy_file}." if "allow" in obstacle else obstacle)


def read_candidates(home: SiteHome, offered: Offered) -> Candidates:
    study = offered.terms.study
    records = added_cohort(home.folder, study.cohort_name).records(study.table)
    barred = home.ledger.excluded()
    excluded = [record.id for record in records if home.pseudonyms.key(record.id) in barred]
    wanted = [record for record in records if home.pseudonyms.key(record.id) not in barred]
    extraction = extract(load_task(study.task), settings_of(study), wanted, home.folder / "cache")
    if not extraction.cases:
        raise InputError(none_usable(extraction.left_out) if extraction.left_out else "Every patient is excluded.")
    return sort_candidates(home, offered, extraction.cases, excluded, extraction.left_out)


def sort_candidates(
    home: SiteHome, offered: Offered, cases: Sequence[Case], excluded: list[str], unusable: list[LeftOut]
) -> Candidates:
    participants = home.pseudonyms.split(cases, offered.terms.study.held_out_share)
    over = home.ledger.over_budget(offered.plan(), participants, home.policy)
    by_id = {case.id: one for case, one in zip(cases, participants, strict=True)}
    able = {patient_id: one for patient_id, one in by_id.items() if one.key not in over}
    return Candidates(able, [patient_id for patient_id in by_id if patient_id not in able], excluded, unusable)


def approve(home: SiteHome, offered: Offered, patients: dict[str, Participant]) -> None:
    """The features are on disk before the ledger opens the study, so an open study always has them."""
    plan, participants = offered.plan(), list(patients.values())
    with home.deciding():
        check_approvable(home, offered)
        try:
            write_snapshot(offered.features_file, participants)
            home.ledger.reserve(offered.terms, plan, participants, home.policy)
        except SameData as same:
            twice = [patient_id for patient_id, one in patients.items() if one.key in same.patients]
            raise InputError(
                f"{same} They are: {named(twice)}. A second ID would get a second budget, so give them their first"
                " IDs back, or leave them out with: rtfed client exclude PATIENT"
            ) from None
        finally:
            if offered.state != "approved":
                offered.features_file.unlink(missing_ok=True)


def exclude(home: SiteHome, patient_id: str) -> int:
    """Returns the number of studies that the patient has been in."""
    key = home.pseudonyms.key(patient_id)
    with home.deciding():
        home.ledger.exclude(key)
        for file in home.studies_folder.glob("*/features.sqlite"):
            erase(file, key)
    return home.ledger.studies_of(key)


def named(patient_ids: Sequence[str]) -> str:
    more = len(patient_ids) - _MOST_NAMED
    return printable(", ".join(patient_ids[:_MOST_NAMED])) + (f" and {more} more" if more > 0 else "")
