"""All that a coordinator's admin can do. A front end, such as the commands, only asks and shows."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from rtfed.errors import InputError
from rtfed.events import TERMINAL, Sink, reporting_to, say
from rtfed.files import file_sha256, private_folder
from rtfed.locks import is_held
from rtfed.wire.invitation import Coordinator, Invitation
from rtfed_server import certificates
from rtfed_server.home import ServerHome
from rtfed_server.journal import Journal, chosen_study
from rtfed_server.presence import Asking, patiently
from rtfed_server.status import (
    ServerStatus,
    SiteStatus,
    StudyInBrief,
    StudyStatus,
    server_status,
    site_statuses,
    studies_in_brief,
    study_statuses,
)
from rtfed_server.study_folder import StudyFolder

if TYPE_CHECKING:
    from rtfed.schema.columns import Column
    from rtfed_server.apart import Work
    from rtfed_server.drafts import Drafts
    from rtfed_server.in_full import StudyInFull


@dataclass(frozen=True)
class Stopped:
    id: str
    has_results: bool
    """Whether its training was complete."""


class CoordinatorService:
    """Each call opens the home afresh and takes the home's locks, as a process does. So any thread may call.

    A study is named by the first letters of its ID, and None means the only one that fits. A method imports what
    trains or serves when it is called, since that takes seconds.
    """

    def __init__(self, folder: Path, sink: Sink = TERMINAL, presence: Asking = patiently) -> None:
        self.folder = folder
        self._sink, self._presence = sink, presence

    @contextmanager
    def _opened(self) -> Iterator[ServerHome]:
        with reporting_to(self._sink), closing(ServerHome.open(self.folder)) as home:
            yield home

    @contextmanager
    def _reconciled(self) -> Iterator[ServerHome]:
        with self._opened() as home:
            home.revocations.reconcile()
            yield home

    # The server

    def create(
        self, host: str, port: int, *, certificate: Path | None = None, key: Path | None = None, ca: Path | None = None
    ) -> Coordinator:
        """Makes the home. `certificate` and `key` are the institution's, and `ca` its authority unless it is public."""
        institutions = certificates.institutions(certificate, key)
        with reporting_to(self._sink), closing(ServerHome.create(self.folder, host, port, institutions, ca)) as home:
            return home.coordinator

    def is_set_up(self) -> bool:
        return ServerHome(self.folder).is_set_up

    def server(self) -> ServerStatus:
        with self._opened() as home:
            return server_status(home, self._presence(home))

    def serve(self, bind: str | None = None, port: int | None = None) -> None:
        """Until SIGINT or SIGTERM. Since it takes those signals, this call alone needs the main thread."""
        with self._opened() as home:
            from rtfed_server.serving import serve

            serve(home, bind, port)

    def renew(self, *, certificate: Path | None = None, key: Path | None = None) -> datetime:
        """Returns when the new certificate expires."""
        with self._opened() as home:
            institutions = certificates.institutions(certificate, key)
            if institutions is None and not home.issues_its_own():
                raise InputError("The certificate is the institution's. Give the new one with --certificate and --key.")
            home.renew(institutions)
            return home.certificate.not_valid_after_utc

    # Sites

    def invite(self, site: str, out: Path, *, days: float) -> Invitation:
        with self._reconciled() as home:
            return home.invite(site, days, out)

    def invitation(self, site: str, *, days: float) -> bytes:
        """The content of an invitation's file, which is written nowhere. It voids no invitation that still holds."""
        with self._reconciled() as home:
            valid = [name.lower() for name, expires in home.roster.invitations().items() if expires > time.time()]
            if site.lower() in valid:
                raise InputError(f"{site} has an invitation that still holds. If that one is lost, revoke it first.")
            return home.invite(site, days).model_dump_json(indent=2).encode() + b"\n"

    def sites(self) -> list[SiteStatus]:
        with self._reconciled() as home:
            return site_statuses(home, self._presence(home))

    def revoke(self, site: str) -> None:
        with self._reconciled() as home:
            if not (keys := home.roster.keys_of(site)):
                raise InputError(f'There is no site "{site}". See: rtfed server sites')
            home.revocations.add(keys)

    def confirm_restore(self) -> list[str]:
        """Vouches that no revoked site is listed as enrolled. Returns the sites that may connect."""
        with self._opened() as home:
            home.revocations.reconcile(vouched=True)
            enrolled = [site.member.name for site in home.roster.enrolled()]
            return [*enrolled, *home.roster.invitations()]

    # Studies

    def draft_study(
        self,
        task: str,
        *,
        table: Path | None = None,
        outcomes: Sequence[str] = (),
        model: Path | None = None,
        evaluate_only: bool = False,
        region: str | Path | None = None,
        protocol: str | Path | None = None,
    ) -> str:
        """The text of a study file, with the columns of `table` if one is given. It needs no home."""
        from rtfed_server.drafting import draft_study

        with reporting_to(self._sink):
            return draft_study(task, table, outcomes, model, evaluate_only, region, protocol)

    def columns_in(self, table: Path) -> dict[str, "Column"]:
        """Those that `draft_study` would find there."""
        from rtfed_server.drafting import columns_in

        with reporting_to(self._sink):
            return columns_in(table)

    def drafts(self) -> "Drafts":
        """The studies that are being built in the home."""
        from rtfed_server.drafts import Drafts

        return Drafts(self._opened)

    def run_study(
        self, source: str | Path, out: Path, *, model: Path | None = None, on_score: Callable[[str], None] | None = None
    ) -> Path:
        """Begins or resumes the study of a file, or a task's default one, and returns its report's path.

        `on_score` gets the main score in words, before the wait for the model's delivery.
        """
        with self._opened() as home:
            from rtfed_server.opening import open_study, real_study
            from rtfed_server.running import run_study

            study, start = real_study(source, model)
            with closing(open_study(home, study, out, to_run=True)) as journal:
                return run_study(home, journal, start, on_score)

    def studies(self) -> list[StudyStatus]:
        """From oldest to newest."""
        with self._opened() as home:
            return study_statuses(home)

    def studies_in_brief(self) -> list[StudyInBrief]:
        """From newest to oldest."""
        with self._opened() as home:
            return studies_in_brief(home)

    def study(self, study: str) -> "StudyInFull":
        with self._opened() as home:
            from rtfed_server.in_full import in_full

            return in_full(home, chosen_study(home.studies_folder, study), self._presence(home))

    def study_file(self, study: str) -> str:
        with self._opened() as home:
            from rtfed_server.study_text import text_of

            return text_of(chosen_study(home.studies_folder, study))

    def resume_study(self, study: str) -> None:
        """Goes on with a study that has been begun, by whatever means. Its results are also kept in the home."""
        with self._opened() as home:
            from rtfed_server.making import start_of
            from rtfed_server.running import run_study

            folder = chosen_study(home.studies_folder, study)
            if folder.terms.study.start_from and not folder.start_file.exists():
                raise InputError("The study was cut off before its model was kept. Begin it again, with that model.")
            with closing(Journal(folder.path)) as journal:
                journal.become_sole_run()
                run_study(home, journal, start_of(folder), None)
        self.keep_results(study)

    def keep_results(self, study: str) -> None:
        """Writes them into the home, unless they are there. The sites are asked nothing."""
        with self._opened() as home:
            from rtfed_server.in_full import kept_results
            from rtfed_server.making import write_made

            folder = _made(chosen_study(home.studies_folder, study))
            if not kept_results(home, folder):
                write_made(folder, private_folder(private_folder(home.results_folder) / folder.id))

    def apart(self, work: "Work", study: str, *arguments: str | Path) -> None:
        """Does long work in a process of its own, so that a front end can do several at once. See `apart`."""
        with self._opened() as home:
            from rtfed_server.apart import run_apart

            folder = chosen_study(home.studies_folder, study)
            if work == "stop":
                _ask_to_stop(folder)  # At once: a process takes seconds to start.
            run_apart(work, self.folder, folder.id, *arguments)

    def stop_study(self, study: str | None = None) -> Stopped:
        """Waits for no `study run`. Sites that are not reached now learn of it when they next connect."""
        with self._opened() as home:
            folder = chosen_study(home.studies_folder, study)
            _ask_to_stop(folder)  # At once: what follows takes seconds to load.
            from rtfed_server.stopping import stop

            stop(folder)
            if not is_held(home.lock_file):
                say("The server is not running. The sites learn of this once it is: rtfed server start")
            return Stopped(folder.id, folder.is_made)

    def write_results_in_place(self, stopped: Stopped) -> Path | None:
        """Into the folder that the study was run with. Returns the report's path; None if a run is left to do it."""
        from rtfed_server.making import write_made

        with self._opened() as home:
            folder = chosen_study(home.studies_folder, stopped.id)
            if not folder.is_made or is_held(folder.lock_file):
                return None
            with closing(Journal(folder.path)) as journal:
                return write_made(folder, journal.out)[1]

    def write_results(self, study: str | None, out: Path) -> Path:
        """Returns the report's path. The sites are asked nothing."""
        with self._opened() as home:
            from rtfed_server.making import write_made
            from rtfed_server.opening import claim_for

            folder = _made(chosen_study(home.studies_folder, study, only_open=False))
            claim_for(folder, out)
            return write_made(folder, out)[1]

    def write_checkpoint(self, study: str | None, out: Path) -> str:
        """Returns the file's SHA-256, by which another study starts from it."""
        with self._opened() as home:
            from rtfed_server.stopping import write_checkpoint

            with closing(Journal(chosen_study(home.studies_folder, study).path)) as journal:
                write_checkpoint(journal, out)
            return file_sha256(out)


def _ask_to_stop(folder: StudyFolder) -> None:
    if folder.ending == "finished":
        raise InputError("That study has finished.")
    folder.ask_to_stop()


def _made(folder: StudyFolder) -> StudyFolder:
    from rtfed_server.stopping import salvage

    if folder.ending:
        salvage(folder)
    if not folder.is_made:
        raise InputError("That study has no results. See: rtfed study status")
    return folder
