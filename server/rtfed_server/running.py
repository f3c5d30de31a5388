"""Takes a study from its offer to its delivery, or from wherever its journal left off."""

import time
from collections.abc import Callable, Mapping
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from flwr.serverapp import Grid

from rtfed.errors import Refusal, RtfedError
from rtfed.events import say
from rtfed.listing import SHORT_ID
from rtfed.locks import is_held
from rtfed.studies.counting import Count, why_hopeless
from rtfed.studies.registry import budget_of
from rtfed.studies.starting import Start
from rtfed.wire.keys import fingerprint
from rtfed.wire.messages import Notice, Offer, Packet, Standing
from rtfed_server.broadcast import Broadcaster, NotYet, SiteDeclined
from rtfed_server.control import ControlClient
from rtfed_server.home import ServerHome
from rtfed_server.journal import Journal
from rtfed_server.link.grid import LinkGrid
from rtfed_server.making import make, write_made
from rtfed_server.opening import awaiting_model
from rtfed_server.replay import Journaled
from rtfed_server.results import main_score
from rtfed_server.stopping import stop
from rtfed_server.study_folder import REPLY_MARGIN_BYTES, StudyFolder

T = TypeVar("T")

_LOOK_SECONDS = 0.4
_PATIENCE_SECONDS = 3.0
_PROGRESS_SECONDS = 10.0
_SERVER = "the server (rtfed server start)"


class _Ended(RtfedError):
    """The study was stopped, or a site has left it."""


def run_study(home: ServerHome, journal: Journal, start: Start | None, on_score: Callable[[str], None] | None) -> Path:
    """For a journal that was opened `to_run`. Returns the report's path."""
    terms, folder = journal.terms, journal.files
    say(f"Study {terms.id[:SHORT_ID]}. Its roster's fingerprint: {fingerprint(terms.roster_fingerprint)}")

    def conduct(broadcaster: Broadcaster) -> None:
        make(folder, approved_rounds(journal, broadcaster, start), start, partial(_end_if_hopeless, folder))

    if not folder.is_made:
        try:
            with_broadcaster(home, journal, conduct)
        except _Ended as ended:
            if not folder.is_made:
                raise
            say(f"{ended} Its training was complete, so it has its model.")
    made, page = write_made(folder, journal.out)
    if on_score and not made.cut_short and (score := main_score(terms.study, made.scores)):
        on_score(score)
    if folder.ending == "delivery":
        say(f"The results are in {journal.out}. The server hands them to the sites, even if this command ends.")
        _await_delivery(home, folder)
    for site in folder.sites:
        if (record := folder.record(site)).delivery != "done":
            say(f"{site} does not have the results. {record.note or 'It gets them when it next connects.'}")
    return page


def _end_if_hopeless(folder: StudyFolder, count: Count) -> None:
    study = folder.terms.study
    if study.stop_if_hopeless and (why := why_hopeless(study, len(folder.sites), count)):
        folder.keep_reason(why)
        raise _Ended(
            f"{why} It is stopped, and the sites get back the rest of its budget. `rtfed study check STUDY --patients`"
            " shows what would answer. To train all the same, set stop_if_hopeless = false in the study file."
        )


def _await_delivery(home: ServerHome, folder: StudyFolder) -> None:
    since, said = time.monotonic(), ""
    while folder.ending == "delivery" and (waiting := awaiting_model(home, folder)):
        if time.monotonic() - since > _PATIENCE_SECONDS:
            since, awaited = time.monotonic(), _named(waiting) if is_held(home.lock_file) else _SERVER
            if awaited != said:
                say(f"Delivery: waiting for {(said := awaited)}")
        time.sleep(_LOOK_SECONDS / 4)
    folder.end()


def with_broadcaster(home: ServerHome, journal: Journal, conduct: Callable[[Broadcaster], T]) -> T:
    terms = journal.terms
    releases = [allowance.release for allowance in budget_of(terms.study).allowances.values()]
    reply_bytes = 8 * max(release.size for release in releases) + REPLY_MARGIN_BYTES
    largest = max(reply_bytes * len(terms.roster), *(8 * release.parameters for release in releases))
    with closing(ControlClient(home, largest)) as control:
        link, watch = LinkGrid(control, terms, reply_bytes), _Watch(home, journal, control)

        def main(grid: Grid) -> T:
            broadcaster = Broadcaster(grid, home.keys, link.nodes, watch)
            watch.end_if_in_vain({})
            try:
                return conduct(broadcaster)
            except SiteDeclined as declined:  # It may have left, which only its standing says.
                broadcaster.to(declined.site).tell(Packet(Offer(terms=terms)))
                watch.end_if_in_vain({declined.site: ""})
                raise

        try:
            return link.serve(main)
        except _Ended:
            stop(journal.files)
            raise
        except Refusal as refusal:
            hint = f"Unless that can be mended, end the study with: rtfed study stop {terms.id[:SHORT_ID]}"
            raise RtfedError(f"{refusal} {hint}") from None


def approved_rounds(journal: Journal, broadcaster: Broadcaster, start: Start | None) -> Journaled:
    """Returns once every site has approved."""
    terms = journal.terms

    def check(site: str, answer: Packet[Any]) -> None:
        if not isinstance(answer.header, Standing):
            raise NotYet("It does not say where the study stands.")
        if answer.header.state == "pending":
            raise NotYet(answer.header.note)
        if answer.header.state != "approved":
            raise _left(site, answer.header.state)

    if journal.stage == "approval":
        if start:
            journal.files.keep_start(start.path)
        say(f"Each site's admin approves it with: rtfed client approve {terms.id[:SHORT_ID]}")
        for site, _ in broadcaster.answers(Packet(Offer(terms=terms)), check):
            say(f"{site} has approved.")
        if start:
            broadcaster.tell(Packet(Notice(kind="start", study=terms.id), journal.files.start_file.read_bytes()))
        journal.begin_training()
    elif journal.stage == "training":
        say(f"Resuming at round {journal.round}.")
    return Journaled(journal, broadcaster)


def _left(site: str, standing: str) -> _Ended:
    did = "rejected" if standing == "rejected" else "left"
    return _Ended(f"{site} has {did} the study. The study is stopped. Going on without that site is a new study.")


def _named(waiting: Mapping[str, str]) -> str:
    return ", ".join(f"{site} ({why})" if why else site for site, why in waiting.items())


class _Watch:
    """Keeps `study status` and the terminal up to date, and ends the waiting when it is in vain."""

    def __init__(self, home: ServerHome, journal: Journal, control: ControlClient) -> None:
        self._home, self._journal, self._control = home, journal, control
        self._looked = self._since = self._told = 0.0
        self._seen: object = None
        self._said = ""

    def __call__(self, waiting: Mapping[str, str]) -> None:
        now, journal = time.monotonic(), self._journal
        if now - self._looked < _LOOK_SECONDS:
            return
        self._looked = now
        self.end_if_in_vain(waiting)
        stage, number = journal.stage, journal.round
        if (seen := (stage, number, dict(waiting))) != self._seen:
            journal.note_waiting(waiting)
            self._seen, self._since = seen, now
            if stage == "training" and now - self._told > _PROGRESS_SECONDS:
                self._say(f"Round {number} of at most {journal.most_rounds}")
        elif now - self._since > _PATIENCE_SECONDS:
            awaited = _SERVER if self._control.is_down else _named(waiting)
            self._say(f"{f'Round {number}' if stage == 'training' else stage.capitalize()}: waiting for {awaited}")

    def end_if_in_vain(self, waiting: Mapping[str, str]) -> None:
        """A site that has answered the open round and then left ends nothing yet: that round may be the last."""
        journal, stage = self._journal, self._journal.stage
        if stage in ("stopping", "stopped") or journal.files.is_made:
            raise _Ended("The study was stopped.")
        missing = []
        for site in journal.files.sites if stage == "approval" else waiting:
            record = journal.files.record(site)
            if not record.round or record.round != journal.round or journal.totals(record.round):
                missing.append(site)
                if record.has_left:
                    raise _left(site, record.standing)
        for enrolled in self._home.roster.sites():
            if enrolled.revoked and enrolled.member in journal.terms.roster and enrolled.member.name in missing:
                raise Refusal(f"{enrolled.member.name} is revoked.")

    def _say(self, text: str) -> None:
        if text != self._said:
            say(text)
            self._said, self._told = text, time.monotonic()
