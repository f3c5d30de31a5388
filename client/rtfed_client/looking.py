"""What a site is like now. Nothing here changes what is stored, opens a connection or reads a cohort through."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rtfed.checking.choices import Choice
from rtfed.checking.column_uses import tables_in
from rtfed.errors import InputError, RtfedError
from rtfed.locks import is_held
from rtfed.report.folder import PAGE_FILE
from rtfed.report.page import Page
from rtfed.schema.cohort_settings import CohortSettings, read_settings
from rtfed.schema.scores import Metric
from rtfed.schema.study import Study
from rtfed.studies.registry import load_task, settings_of
from rtfed.wire.invitation import Coordinator
from rtfed.wire.messages import Member
from rtfed_client import accounts, kept_advice, pins, signoffs, stamps
from rtfed_client.checks import Checked, chosen_settings
from rtfed_client.cohorts import AddedCohort, added_cohorts, settings_for, sharing_settings, stored_cohort
from rtfed_client.connection import way_of
from rtfed_client.home import SiteHome
from rtfed_client.ledger import LogEntry
from rtfed_client.offers import Offered, State, offered_as
from rtfed_client.policy import Policy
from rtfed_client.receiver.inbox import inboxes
from rtfed_client.receiver.waiting import ReceivedPatient, received_patients
from rtfed_client.results import SiteResults, results_in
from rtfed_client.review import review_of_offer


@dataclass(frozen=True)
class Standing:
    """Of a site that has joined."""

    member: Member
    coordinator: Coordinator
    way: str
    """How it connects, in words."""
    client_runs: bool
    fault: str
    """Why the home as a whole can take part in nothing."""


@dataclass(frozen=True)
class StudyStanding:
    id: str
    study: Study
    state: State
    round: int
    obstacle: str
    """Why it cannot be approved, or cannot go on."""
    latest: LogEntry
    has_results: bool
    """They can be worked out, or have been."""
    results: SiteResults | None
    """As far as they are stored. An exclusion deletes their pages."""
    lacks_pages: bool


@dataclass(frozen=True)
class Receiver:
    cohort: str
    runs: bool
    waiting: int


class Look:
    """For one thread, and for a moment. What needs a ledger needs a home that `has_joined`."""

    def __init__(self, home: SiteHome) -> None:
        self._home = home

    @property
    def has_joined(self) -> bool:
        return self._home.has_joined

    def standing(self) -> Standing:
        home, fault = self._home, ""
        try:
            home.check_current()
            home.policy.model_dump()
            home.ledger.studies()
        except (RtfedError, OSError) as error:
            fault = str(error)
        member, coordinator = home.membership.member, home.membership.coordinator
        try:
            way = way_of(coordinator, home.route)
        except InputError:
            way = "through a proxy whose address cannot be read"
        return Standing(member, coordinator, way, _is_held(home.lock_file), fault)

    def peers(self) -> pins.Peers:
        return pins.peers(self._home)

    # Cohorts and patients

    def cohorts(self) -> list[accounts.CohortSummary]:
        return accounts.cohort_summaries(self._home)

    def cohort(self, name: str) -> AddedCohort:
        return stored_cohort(self._home.folder, name)

    def settings(self, cohort: str, choices: Sequence[Choice] = ()) -> CohortSettings:
        """As they would be after these choices."""
        return chosen_settings(self._home, cohort, choices)

    def sharing_settings(self, name: str) -> list[str]:
        return sharing_settings(self._home.folder, name, self.cohort(name))

    def tables(self, cohort: str, path: Path, settings: Path | None) -> dict[str, list[str]]:
        """By file, the headers among which an `add` could take the ID column. It reads those files."""
        return tables_in(path, read_settings(path, settings_for(self._home.folder, cohort, path, settings)))

    def may_show(self, checked: Checked) -> bool:
        """Not after an exclusion, nor once the name stands for other patients."""
        now = added_cohorts(self._home.folder).get(checked.name)
        return now is not None and now.path == checked.cohort.path and checked.exclusions == self.exclusions_stamp()

    def receivers(self) -> list[Receiver]:
        found = inboxes(self._home.folder)
        return [Receiver(inbox.cohort, _is_held(inbox.lock_file), len(inbox.unsettled())) for inbox in found]

    def receiver_runs(self, cohort: str) -> bool | None:
        """None if the cohort has never had one."""
        return next((_is_held(one.lock_file) for one in inboxes(self._home.folder) if one.cohort == cohort), None)

    def waiting(self, cohort: str) -> list[ReceivedPatient]:
        return received_patients([one for one in inboxes(self._home.folder) if one.cohort == cohort], settled_too=False)

    def count_excluded(self) -> int:
        return len(self._home.ledger.excluded_patients())

    def count_studies_of(self, patient_id: str) -> int:
        return len(self._home.ledger.studies_of(self._home.pseudonyms.patient(patient_id)))

    # Studies

    def studies(self) -> list[accounts.StudySummary]:
        """The latest first."""
        return accounts.study_summaries(self._home)[::-1] if self.has_joined else []

    def without_results(self, studies: Sequence[accounts.StudySummary]) -> list[accounts.StudySummary]:
        """Those that have finished, and whose results nobody has worked out."""
        finished = (study for study in studies if study.state == "finished")
        return [study for study in finished if not (self._home.studies_folder / study.id / "results").exists()]

    def held_up(self) -> list[LogEntry]:
        return self._home.ledger.held_up()

    def study(self, study: str) -> StudyStanding:
        offered, ledger = offered_as(self._home, study), self._home.ledger
        state, entry = offered.state, ledger.study(offered.terms.id)
        results = _results(offered)
        lacks_residuals = offered.residuals_file.exists() and not offered.residuals_folder.exists()
        return StudyStanding(
            id=offered.terms.id,
            study=offered.terms.study,
            state=state,
            round=entry.round if entry else 0,
            obstacle=offered.obstacle() if state in ("pending", "approved") else "",
            latest=ledger.latest(offered.terms.id),
            has_results=state == "finished" or offered.model_file.exists(),
            results=results,
            lacks_pages=results is not None
            and (not results.report.exists() or (lacks_residuals and bool(ledger.excluded()))),
        )

    def review(self, study: str) -> Page:
        """It loads the study's task and does its accounting, which can take seconds."""
        return review_of_offer(self._home, offered_as(self._home, study))

    def metric(self, study: Study) -> Metric:
        return load_task(study.task).metric(settings_of(study))

    def sign_offs(self) -> list[signoffs.SignOffSummary]:
        """The latest first."""
        return signoffs.summaries(self._home)[::-1]

    def all_advice(self) -> list[kept_advice.KeptAdvice]:
        return kept_advice.all_advice(self._home)

    def advice(self, advice_id: str) -> kept_advice.KeptAdvice:
        return kept_advice.kept_advice(self._home, advice_id)

    def withdrawal_since(self, advice: kept_advice.KeptAdvice) -> signoffs.Decision | None:
        """Of the sign-off that it was made under."""
        name, made = advice.about.model, advice.about.made
        signed = [one for one in signoffs.sign_offs(self._home) if one.name == name and one.signed.time <= made]
        return signed[-1].withdrawn if signed else None

    # The ledger

    def policy(self) -> tuple[Policy, Path]:
        return self._home.policy, self._home.policy_file

    def spending(self) -> accounts.Spending:
        """It goes through every patient of every study."""
        return accounts.spending(self._home)

    def log(self) -> list[LogEntry]:
        """The latest first."""
        return self._home.ledger.log()[::-1]

    # Each stamp changes whenever what was worked out from its subject may no longer hold.

    def exclusions_stamp(self) -> str:
        return stamps.exclusions_stamp(self._home)

    def cohort_stamp(self, cohort: str) -> str:
        return stamps.cohort_stamp(self._home, cohort)

    def budgets_stamp(self) -> str:
        return stamps.budgets_stamp(self._home)

    def proposal_stamp(self, cohort: str) -> str:
        return stamps.proposal_stamp(self._home, cohort)

    def review_stamp(self, study: StudyStanding) -> str:
        home = self._home
        cohort = self.proposal_stamp(study.study.cohort_name)
        return stamps.digest((study.state, study.obstacle, cohort, sorted(home.trusted), home.membership.member))


def _results(offered: Offered) -> SiteResults | None:
    """The features are deleted when all is written."""
    out = offered.results_folder
    is_due = offered.state == "finished" and offered.features_file.exists()
    found = None if is_due else results_in(offered, out)
    return found if found and (found.metric or (out / PAGE_FILE).exists()) else None


def _is_held(lock_file: Path) -> bool:
    return lock_file.exists() and is_held(lock_file)
