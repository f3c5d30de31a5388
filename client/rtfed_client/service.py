"""All that a site's admin can do. A front end, such as the commands, only asks and shows.

What comes out here may name or count patients, so it is for the admin's eyes only.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from rtfed.errors import InputError
from rtfed.events import TERMINAL, Sink, reporting_to
from rtfed.wire.keys import fingerprint
from rtfed_client import accounts, backups, cohort_list, erasure
from rtfed_client.connection import Connection, changed_route
from rtfed_client.home import SiteHome
from rtfed_client.ledger import LogEntry
from rtfed_client.offers import Offered, offered_as
from rtfed_client.pinning import set_pinned

if TYPE_CHECKING:
    from rtfed.report.page import Page
    from rtfed_client.approval import Proposal
    from rtfed_client.doctor import Check
    from rtfed_client.results import SiteResults
    from rtfed_client.review import Review
    from rtfed_client.timetable import Timetable


@dataclass(frozen=True)
class Joined:
    name: str
    fingerprint: str
    coordinator_address: str
    coordinator_fingerprint: str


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
    def _tidied(self) -> Iterator[SiteHome]:
        with reporting_to(self._sink), closing(SiteHome.open(self.folder)) as home:
            erasure.tidy(home)
            yield home

    @contextmanager
    def _before_cohorts_change(self) -> Iterator[None]:
        """An upgraded ledger finds its patients by the cohorts as they were."""
        with self._as_it_is() as home:
            if home.has_joined:
                erasure.tidy(home)
            yield

    # The connection

    def join(
        self, invitation: Path, *, proxy: str | None = None, ca_bundle: Path | None = None, replace: bool = False
    ) -> Joined:
        """With `replace`, a site that has joined gets new keys and keeps its ledger. For the rest, see `set_route`."""
        from rtfed_client.serving import join

        with self._as_it_is() as home:
            join(home, invitation, changed_route(home.route, proxy, ca_bundle), replace=replace)
        membership = SiteHome.open(self.folder).membership
        return Joined(
            name=membership.name,
            fingerprint=fingerprint(membership.keys.public_signing),
            coordinator_address=membership.coordinator.address,
            coordinator_fingerprint=fingerprint(membership.coordinator.key),
        )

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

    def set_pinned(self, roster_fingerprint: str, *, pinned: bool) -> list[str]:
        """Returns the names in the roster, if a study has been offered with it."""
        with self._tidied() as home:
            return set_pinned(home, roster_fingerprint, pinned=pinned)

    # Cohorts and patients

    def add_cohort(
        self, name: str, path: Path, *, settings: Path | None = None, most_patients: int | None = None
    ) -> cohort_list.Addition:
        """`settings` is the folder of cohort.toml, and `most_patients` the cap that replies are timed for."""
        with self._before_cohorts_change():
            return cohort_list.add_cohort(self.folder, name, path, settings, most_patients)

    def remove_cohort(self, name: str) -> None:
        with self._before_cohorts_change():
            cohort_list.remove_cohort(self.folder, name)

    def cohorts(self) -> list[cohort_list.CohortSummary]:
        return cohort_list.cohort_summaries(self.folder)

    def exclude(self, patient_id: str) -> int:
        """It cannot be undone. Returns the number of studies that the patient has been in."""
        with self._tidied() as home:
            return erasure.exclude(home, patient_id.strip())

    def predict(
        self,
        model: Path,
        patients: Path,
        out: Path,
        *,
        targets_gy: Mapping[str, float],
        cohort: str | None = None,
        settings: Path | None = None,
    ) -> Path:
        """Returns the page's path. Only a `cohort`, which lends its structure names and similar cases, needs a home."""
        from rtfed_client.predicting import predict

        with reporting_to(self._sink):
            return predict(
                self.folder, model, patients, out, targets_gy=targets_gy, cohort=cohort, settings_folder=settings
            )

    # Studies

    def studies(self) -> list[accounts.StudySummary]:
        with self._tidied() as home:
            return accounts.study_summaries(home)

    def review(self, study: str, out: Path | None = None) -> Review:
        """Explains an offer, a study file or a task's default study, and writes the page."""
        from rtfed_client.review import write_review

        with self._as_it_is() as home:
            return write_review(home, study, out)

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
            on_review(review := review_of_offer(home, offered))
            on_timetable(timetable := approval.draw_up_timetable(home, offered))
            return approval.propose(home, offered, review, timetable)

    def approve(self, proposal: Proposal, *, leave_out: bool = False, unattended: bool = False) -> None:
        """Opens the study with the proposal's patients, and so confirms that their IDs are stable.

        `leave_out` goes on without those who cannot afford it. `unattended` says that no person has decided.
        """
        from rtfed_client.approval import decide

        with self._as_it_is() as home:
            decide(home, Offered(home, proposal.study_id), proposal, leave_out=leave_out, unattended=unattended)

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
