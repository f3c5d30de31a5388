"""All that a site's admin can do. A front end, such as the commands, only asks and shows.

What comes out here may name or count patients, so it is for the admin's eyes only.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING

from rtfed.errors import InputError
from rtfed.events import TERMINAL, Sink, reporting_to
from rtfed.schema.cohort_settings import read_settings
from rtfed.studies.registry import load_study, task_names
from rtfed_client import accounts, backups, erasure, kept_advice, pins, signoffs
from rtfed_client.cohorts import Addition, add_cohort, changing_cohorts, stored_cohort
from rtfed_client.connection import Connection, changed_route
from rtfed_client.home import SiteHome
from rtfed_client.ledger import LogEntry
from rtfed_client.offers import offered_as
from rtfed_client.policy import Policy
from rtfed_client.receiver.inbox import Inbox, inboxes
from rtfed_client.receiver.waiting import ReceivedPatient, received_patients

if TYPE_CHECKING:
    from rtfed.checking.choices import Choice
    from rtfed.exporters.request import Format, TradeOff
    from rtfed.report.page import Page
    from rtfed.wire.invitation import Coordinator
    from rtfed.wire.messages import Member
    from rtfed_client.advising import Asked
    from rtfed_client.approval import Proposal
    from rtfed_client.checks import Checked, Tried
    from rtfed_client.doctor import Check
    from rtfed_client.looking import Look
    from rtfed_client.receiver.options import Advising, Listening
    from rtfed_client.results import SiteResults
    from rtfed_client.timetable import Timetable


def _ignore(_: object) -> None:
    pass


class SiteService:
    """Each call opens the home afresh and takes the home's locks, as a process does. So any thread may call.

    A study is named by the first letters of its ID. A method imports what draws, trains or serves when it is called,
    since that takes seconds.
    """

    def __init__(self, folder: Path, sink: Sink = TERMINAL) -> None:
        self.folder = folder
        self._sink = sink

    @contextmanager
    def _as_it_is(self) -> Iterator[SiteHome]:
        """The home need not have joined."""
        with reporting_to(self._sink), closing(SiteHome(self.folder)) as home:
            yield home

    @contextmanager
    def _tidied(self, *, must_have_joined: bool = True) -> Iterator[SiteHome]:
        """Also before the cohorts change, since an upgraded ledger finds its patients by them as they were."""
        opened = SiteHome.open(self.folder) if must_have_joined else SiteHome(self.folder)
        with reporting_to(self._sink), closing(opened) as home:
            if home.has_joined:
                erasure.tidy(home)
            yield home

    def tidy(self) -> None:
        """Finishes what an upgrade or a killed process has left undone, as all but `look` do first."""
        with self._tidied(must_have_joined=False):
            pass

    @contextmanager
    def look(self) -> Iterator[Look]:
        """For a front end that shows the site often. It is quick, and can change nothing."""
        from rtfed_client.looking import Look

        with reporting_to(self._sink), closing(SiteHome(self.folder, only_to_look=True)) as home:
            yield Look(home)

    # The connection

    def join(
        self, invitation: Path, *, proxy: str | None = None, ca_bundle: Path | None = None, replace: bool = False
    ) -> tuple[Member, Coordinator]:
        """With `replace`, a site that has joined gets new keys and keeps its ledger. For the rest, see `set_route`."""
        from rtfed_client.serving import join

        with self._as_it_is() as home:
            joined = join(home, invitation, changed_route(home.route, proxy, ca_bundle), replace=replace)
        return joined.member, joined.coordinator

    def set_route(self, *, proxy: str | None = None, ca_bundle: Path | None = None) -> str:
        """`proxy` is a URL, "none" or "system"; None changes nothing. Returns how the site connects, in words."""
        with self._tidied() as home:
            home.save_route(changed_route(home.route, proxy, ca_bundle))
            with closing(Connection(home.membership, home.route)) as connection:
                return connection.way

    def serve(self) -> None:
        """Stays connected and answers the approved studies. It returns only by raising."""
        with self._tidied() as home:
            from rtfed_client.serving import serve

            serve(home)

    def examine(self) -> list[Check]:
        with self._tidied() as home:
            from rtfed_client.doctor import examine

            return examine(home)

    def set_pinned(self, fingerprints: Sequence[str], *, pinned: bool) -> list[str]:
        """Pins sites or rosters, as their admins have confirmed them. Returns the names that an offer has shown."""
        with self._tidied() as home:
            return pins.set_pinned(home, fingerprints, pinned=pinned)

    # Cohorts and patients

    def add_cohort(
        self,
        name: str,
        path: Path,
        *,
        settings: Path | None = None,
        most_patients: int | None = None,
        id_column: tuple[str, str] | None = None,
    ) -> Addition:
        """`settings` is the folder of cohort.toml, and `most_patients` the cap that replies are timed for.

        `id_column` is a table's file and a header. They are entered there first, or if it is read-only, in the home.
        """
        with self._tidied(must_have_joined=False):
            if id_column:
                from rtfed_client.mapping import save_id_column

                settings = save_id_column(self.folder, name, path, settings, *id_column)
            return add_cohort(self.folder, name, path, settings, most_patients)

    def remove_cohort(self, name: str) -> None:
        with self._tidied(must_have_joined=False):
            stored_cohort(self.folder, name)
            with changing_cohorts(self.folder) as cohorts:
                cohorts.pop(name, None)

    def cohorts(self) -> list[accounts.CohortSummary]:
        return accounts.cohort_summaries(SiteHome(self.folder))

    def check_cohort(self, name: str, purpose: str = "", earlier: Checked | None = None) -> Checked:
        """Who is usable for an offer or a task, or with neither who can be read; and what differs from `earlier`."""
        from rtfed_client.checks import check_cohort

        with self._tidied(must_have_joined=False) as home:
            return check_cohort(home, name, purpose, earlier)

    def try_choices(self, checked: Checked, choices: Sequence[Choice]) -> Tried:
        from rtfed_client.checks import try_choices

        with self._as_it_is() as home:
            return try_choices(home, checked, choices)

    def save_choices(self, cohort: str, choices: Sequence[Choice], *, may_move: bool = False) -> None:
        """If the settings are read-only or shared it raises `ReadOnly`, unless it `may_move` them into the home."""
        from rtfed_client.mapping import save_mapping

        with self._as_it_is():
            save_mapping(self.folder, cohort, choices, may_move=may_move)

    def exclude(self, patient_id: str) -> int:
        """It cannot be undone. Returns the number of studies that the patient has been in."""
        with self._tidied() as home:
            return erasure.exclude(home, patient_id.strip())

    # The receiver

    def receive(
        self, cohort: str, listening: Listening, advising: Advising | None = None, *, stop: Event | None = None
    ) -> None:
        """Takes DICOM from the network into a cohort, until `stop` is set. No other method opens a port."""
        from rtfed_client.receiver.running import receive

        with self._tidied(must_have_joined=False) as home:
            receive(home, cohort, listening, advising, self._sink, stop or Event())

    def waiting(self, cohort: str | None = None, *, settled_too: bool = False) -> list[ReceivedPatient]:
        """The received patients who wait for something, or have no advice. By default those of every cohort."""
        with self._tidied(must_have_joined=False):
            return received_patients(
                inboxes(self.folder) if cohort is None else [self._inbox(cohort)], settled_too=settled_too
            )

    def accept_waiting(self, cohort: str, patient_id: str) -> None:
        """Says that nothing more will come. The receiver then adds the patient if the reader takes what is there."""
        self._inbox(cohort).accept(patient_id.strip())

    def discard_waiting(self, cohort: str, patient_id: str) -> None:
        """Deletes those of a patient's objects that no study reads. They can be sent again."""
        self._inbox(cohort).discard(patient_id.strip())

    def _inbox(self, cohort: str) -> Inbox:
        if found := [inbox for inbox in inboxes(self.folder) if inbox.cohort == cohort]:
            return found[0]
        raise InputError(f'No receiver has run for a cohort "{cohort}" here.')

    # Models

    def model(self, model: Path | str) -> signoffs.ChosenModel:
        """Loads a model file, or the model that is signed off under a name."""
        with self._as_it_is() as home:
            return signoffs.choose_model(home, model)

    def sign_off(self, name: str, model: Path, *, by: str, note: str = "", replace: bool = False) -> signoffs.SignOff:
        """From now on `name` stands for a copy of this file. With `replace`, its earlier sign-off is withdrawn."""
        with self._tidied(must_have_joined=False) as home:
            return signoffs.sign_off(home, name, model, by=by, note=note, replace=replace)

    def withdraw(self, name: str, *, by: str, note: str = "") -> None:
        with self._as_it_is() as home:
            signoffs.withdraw(home, name, by=by, note=note)

    def sign_offs(self) -> list[signoffs.SignOffSummary]:
        return signoffs.summaries(SiteHome(self.folder))

    def predict(
        self,
        model: Path | str,
        patients: Path,
        out: Path,
        *,
        targets_gy: Mapping[str, float],
        cohort: str | None = None,
        settings: Path | None = None,
        formats: Sequence[Format] = (),
        protocol: str | None = None,
        trade_off: TradeOff | None = None,
    ) -> Path:
        """Returns the page's path. `model` is a file or a signed-off name.

        Only such a name, and a `cohort`, which lends its structure names and similar cases, need a home.
        """
        from rtfed_client.advising import Asked, predict

        chosen = self.model(model)
        with self._as_it_is() as home:
            return predict(
                home, chosen, patients, out, settings, Asked(targets_gy, cohort, formats, protocol, trade_off)
            )

    def advise(self, model: str, patients: Path | None, patient_id: str, asked: Asked) -> kept_advice.KeptAdvice:
        """As `predict`, for one patient and into the home. Without `patients`, they are in the cohort that is asked."""
        from rtfed_client.advising import advise

        with self._tidied(must_have_joined=False) as home:
            return advise(home, model, patients, patient_id, asked)

    def delete_advice(self, advice_id: str) -> None:
        with self._as_it_is() as home:
            kept_advice.delete_advice(home, advice_id)

    def plan(
        self,
        patients: Path,
        out: Path,
        *,
        model: Path | str | None = None,
        protocol: str | None = None,
        region: str | None = None,
        targets_gy: Mapping[str, float] | None = None,
        cohort: str | None = None,
        settings: Path | None = None,
    ) -> Path:
        """Makes research plans, and returns the page's path. The arguments are as for `predict`."""
        from rtfed.planning.protocol import load_protocol
        from rtfed.schema.body_region import load_region
        from rtfed.studies.about_model import AboutModel
        from rtfed.studies.plans import plan_folder, planner_for
        from rtfed_client.advising import with_names_of
        from rtfed_client.results import evidence_here

        chosen = None if model is None else self.model(model)
        with reporting_to(self._sink):
            home = SiteHome(self.folder)
            planner = planner_for(
                AboutModel(chosen.file, evidence_here(home, chosen.file), chosen.signature) if chosen else None,
                None if protocol is None else load_protocol(protocol),
                None if region is None else load_region(region),
            )
            given = with_names_of(home, cohort, read_settings(patients, settings))
            return plan_folder(planner, patients, out, settings=given, targets_gy=targets_gy)

    # Studies

    def studies(self) -> list[accounts.StudySummary]:
        with self._tidied() as home:
            return accounts.study_summaries(home)

    def review(self, study: str, out: Path | None = None) -> tuple[Page, Path]:
        """Explains an offer, a study file or a task's default study. Returns the page, and where it is written."""
        from rtfed.report.folder import claim
        from rtfed_client.review import review_of_file, review_of_offer

        with self._as_it_is() as home:
            if Path(study).is_file() or study in task_names() or not home.has_joined:
                page = review_of_file(load_study(study), home.policy if home.has_joined else Policy())
                out = out or Path("rtfed-review")
            else:
                offered = offered_as(home, study)
                page, out = review_of_offer(home, offered), out or offered.folder / "review"
            claim(out)
            return page, page.write(out)

    def prepare_approval(
        self,
        study: str,
        *,
        on_review: Callable[[Page], None] = _ignore,
        on_timetable: Callable[[Timetable], None] = _ignore,
    ) -> Proposal:
        """All that the admin must see before `approve`. It charges nothing, and the coordinator learns nothing.

        Timing the study and reading its patients can take minutes, so the callbacks get each part as it is ready.
        """
        with self._tidied() as home:
            from rtfed_client import approval
            from rtfed_client.review import review_of_offer

            offered = offered_as(home, study)
            approval.check_approvable(home, offered)
            on_review(review_of_offer(home, offered))
            on_timetable(timetable := approval.draw_up_timetable(home, offered))
            return approval.propose(home, offered, timetable)

    def approve(
        self, proposal: Proposal, *, leave_out: bool = False, unattended: bool = False, if_unchanged: bool = False
    ) -> None:
        """Opens the study with the proposal's patients, and so confirms that their IDs are stable.

        `leave_out` goes on without those who cannot afford it. `unattended` says that no person has decided.
        `if_unchanged` refuses a proposal whose patients, settings or budgets are no longer as it shows them.
        """
        from rtfed_client.approval import check_unchanged, decide

        with self._as_it_is() as home:
            if if_unchanged:
                check_unchanged(home, proposal)
            decide(home, proposal, leave_out=leave_out, unattended=unattended)

    def reject(self, study: str) -> None:
        """Declines a study, or leaves one that is running."""
        with self._tidied() as home:
            offered = offered_as(home, study)
            if (state := offered.state) not in ("pending", "approved"):
                raise InputError(f"This study is {state} already.")
            offered.end("rejected")

    def results(self, study: str, out: Path | None = None) -> SiteResults:
        """Compares the shared model with this site's own. With `out`, the report and the models are copied there."""
        from rtfed_client.results import site_results

        with self._tidied() as home:
            return site_results(home, offered_as(home, study), out)

    # The ledger

    def spending(self) -> accounts.Spending:
        with self._tidied() as home:
            return accounts.spending(home)

    def log(self) -> list[LogEntry]:
        with self._tidied() as home:
            return home.ledger.log()

    def mend_after_restore(self, *, on_closed: Callable[[int], None] = _ignore) -> backups.Mended:
        """Closes the open studies, and charges what the backup lacks. `on_closed` gets their number in between."""
        with self._tidied() as home, home.as_only_client():
            on_closed(backups.close_open_studies(home))
            return backups.charge_what_is_missing(home)
