"""Takes a study from its offer to its delivery, or from wherever its journal left off."""

import contextlib
import secrets
import time
from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from rtfed.console import printable, say
from rtfed.errors import InputError, Refusal, RtfedError
from rtfed.federation.protocol import Federation
from rtfed.federation.starting import Start, can_start, with_start
from rtfed.federation.studies import plan_of
from rtfed.files import write_whole
from rtfed.homes import in_turn, only_process
from rtfed.listing import SHORT_ID
from rtfed.report.folder import MODEL_FILE, claim
from rtfed.schema.documents import validated
from rtfed.schema.keys import fingerprint
from rtfed.schema.messages import Notice, Offer, Packet, Request, Standing, Terms
from rtfed.schema.study import Study
from rtfed_server.app import run_server_app
from rtfed_server.courier import Courier, NotYet
from rtfed_server.door import Door, ServerDown
from rtfed_server.federation import GridFederation
from rtfed_server.home import ServerHome
from rtfed_server.journal import Journal, Journaled, each_journal
from rtfed_server.link.grid import LinkGrid
from rtfed_server.results import Made, fit_and_score, fit_only, main_score, model_file, write_results
from rtfed_server.rounds import ALL_SITES, Rounds, Sum, Sums

T = TypeVar("T")

SEED = 0
"""Of `fit`'s own randomness, which is public. The noise is drawn at the sites."""
_REPLY_MARGIN_BYTES = 128 << 10
_LOOK_SECONDS = 0.4
_PATIENCE_SECONDS = 3.0
_PROGRESS_SECONDS = 10.0


def open_study(home: ServerHome, study: Study, out: Path) -> Journal:
    """The journal to go on with. Running the same command again never starts a second study."""
    out = out.resolve()
    with in_turn(home.folder / "studies.lock", "another `rtfed study run`"):
        resumable = None
        for journal in each_journal(home.studies_folder):
            same, stage = journal.terms.study == study, journal.stage
            if stage == "stopped":
                continue
            if journal.out == out and not same:
                remedy = "choose another --out" + ", or stop that one" * (stage != "finished")
                raise InputError(
                    f"{out} belongs to study {journal.terms.id[:SHORT_ID]}, which differs from this one."
                    f" Any change makes a new study: {remedy}."
                )
            if same and (journal.out == out or (stage != "finished" and resumable is None)):
                resumable = journal.folder
        if resumable and (journal := Journal(resumable)).out == out:
            return journal
        terms = None if resumable else _terms(home, study)
        claim(out)
        if (out / MODEL_FILE).exists():
            raise InputError(f"{out} holds a model, which this would overwrite. Choose another --out.")
        if terms is None:
            journal.move_to(out)
            return journal
        most_rounds = sum(allowance.release.calls for allowance in plan_of(study).allowances.values())
        return Journal.create(home.studies_folder, terms, out, most_rounds)


def _terms(home: ServerHome, study: Study) -> Terms:
    enrolled = {site.member.name: site.member for site in home.roster.sites() if not site.revoked}
    if missing := [name for name in study.sites if name not in enrolled]:
        raise InputError(f"The study names sites that are not enrolled: {', '.join(missing)}. See: rtfed server sites")
    if not enrolled:
        raise InputError("No site is enrolled. Invite one with: rtfed server invite SITE --out FILE")
    roster = [enrolled[name] for name in sorted(study.sites or enrolled)]
    terms = validated(Terms, {"study": study, "roster": roster, "nonce": secrets.token_hex(32)}, "The study")
    if fault := terms.too_few_sites:
        raise InputError(fault)
    return terms


def run_study(home: ServerHome, journal: Journal, start: Start | None) -> Path:
    """Returns the report's path."""
    terms, study = journal.terms, journal.terms.study
    say(f"Study {terms.id[:SHORT_ID]}. Its roster's fingerprint: {fingerprint(terms.roster_fingerprint)}")

    def conduct(courier: Courier) -> Path:
        made = fit_and_score(study, _federation(journal, approved_rounds(journal, courier, start), start))
        page = write_results(study, [member.name for member in terms.roster], made, start, journal.out)
        if score := main_score(study, made.scores):
            print(score, flush=True)
        if journal.stage != "finished":
            journal.enter("delivery")
            say(f"The results are in {journal.out}. Handing them to the sites.")
            model = b"" if study.evaluate_only else (journal.out / MODEL_FILE).read_bytes()
            courier.tell(Packet(Notice(kind="finish", study=terms.id), model))
            journal.enter("finished")
        return page

    return with_courier(home, journal, conduct)


def with_courier(home: ServerHome, journal: Journal, conduct: Callable[[Courier], T]) -> T:
    terms = journal.terms
    largest = max(allowance.release.size for allowance in plan_of(terms.study).allowances.values())
    running = f"Study {terms.id[:SHORT_ID]} is being run by another process. See: rtfed study status"
    with only_process(journal.lock_file, running, patience_seconds=2), closing(Door(home)) as door:
        grid = LinkGrid(door, terms, 8 * largest + _REPLY_MARGIN_BYTES)
        try:
            return run_server_app(conduct, grid.serve, home.keys, grid.nodes, _Watch(home, journal, door))
        except Refusal as refusal:
            hint = f"Unless that can be mended, end the study with: rtfed study stop {terms.id[:SHORT_ID]}"
            ended = refusal
    if not any(entry.standing in ("rejected", "closed") for entry in journal.sites()):
        raise RtfedError(f"{ended} {hint}")
    stop_study(home, journal)
    raise RtfedError(f"{ended} The study is stopped. Going on without that site is a new study.")


def approved_rounds(journal: Journal, courier: Courier, start: Start | None) -> Rounds:
    """Returns once every site has approved."""
    terms = journal.terms

    def check(site: str, answer: Packet[Any]) -> None:
        if not isinstance(answer.header, Standing):
            raise NotYet("It does not say where the study stands.")
        state = answer.header.state
        journal.note_standing(site, state)
        if state == "pending":
            raise NotYet(answer.header.note)
        if state != "approved":
            raise Refusal(f"{site} has {state} the study.")

    if journal.stage == "approval":
        if start:
            write_whole(journal.start_file, start.path.read_bytes(), mode=0o600)
        say(f"Each site's admin approves it with: rtfed client approve {terms.id[:SHORT_ID]}")
        for site, _ in courier.answers(Packet(Offer(terms=terms)), check):
            say(f"{site} has approved.")
        if start:
            courier.tell(Packet(Notice(kind="start", study=terms.id), journal.start_file.read_bytes()))
        journal.enter("training")
    elif journal.stage == "training":
        say(f"Resuming at round {journal.round}.")
    return Journaled(journal, courier)


def _federation(journal: Journal, rounds: Rounds, start: Start | None) -> Federation:
    return GridFederation(journal.terms, rounds, SEED, start.file.model if start else None)


class _Watch:
    """Keeps `study status` and the terminal up to date, and ends the waiting when it is in vain."""

    def __init__(self, home: ServerHome, journal: Journal, door: Door) -> None:
        self._home, self._journal, self._door = home, journal, door
        self._looked = self._since = self._told = 0.0
        self._seen: object = None
        self._said = ""

    def __call__(self, waiting: Mapping[str, str]) -> None:
        now, journal = time.monotonic(), self._journal
        if now - self._looked < _LOOK_SECONDS:
            return
        self._looked = now
        stage, number = journal.stage, journal.round
        if stage == "stopped":
            raise RtfedError("The study was stopped.")
        for site in self._home.roster.sites():
            if site.revoked and site.member in journal.terms.roster and site.member.name in waiting:
                raise Refusal(f"{site.member.name} is revoked.")
        if (seen := (stage, number, dict(waiting))) != self._seen:
            journal.note_waiting(waiting)
            self._seen, self._since = seen, now
            if stage == "training" and now - self._told > _PROGRESS_SECONDS:
                self._say(f"Round {number} of at most {journal.most_rounds}")
        elif now - self._since > _PATIENCE_SECONDS:
            sites = ", ".join(f"{site} ({why})" if why else site for site, why in waiting.items())
            awaited = "the server (rtfed server start)" if self._door.is_down else sites
            self._say(f"{f'Round {number}' if stage == 'training' else stage.capitalize()}: waiting for {awaited}")

    def _say(self, text: str) -> None:
        if text != self._said:
            say(printable(text))
            self._said, self._told = text, time.monotonic()


def stop_study(home: ServerHome, journal: Journal) -> None:
    """Sites that are not reached now learn of it when they next connect."""
    journal.enter("stopped")
    with in_turn(journal.lock_file, "`rtfed study run`"), closing(Door(home)) as door:
        wire = Packet(Notice(kind="stop", study=journal.terms.id)).signed(home.keys)
        to = {secrets.token_hex(32): member.signing for member in journal.terms.roster}
        with contextlib.suppress(ServerDown):
            door.post(journal.terms.id, wire, to, _REPLY_MARGIN_BYTES)


class _Remembered:
    """The journal's totals, and zeros after them: to a training, rounds in which the sites have nothing to add."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal

    def sums(self, packet: Packet[Request], size: int, *, by_site: bool) -> Sums:
        names = [member.name for member in self._journal.terms.roster] if by_site else [ALL_SITES]
        return self._journal.recall(packet) or Sums(dict.fromkeys(names, Sum(np.zeros(size, "<u8"), 0.0)))


def write_checkpoint(journal: Journal, out: Path) -> None:
    """The model as far as the study came, for another study to start from."""
    study = journal.terms.study
    if study.evaluate_only or not can_start(study.task):
        raise InputError(f'This study of "{study.task}" has no checkpoint that another study could start from.')
    if journal.round < 2:
        raise InputError("The study has not begun to train.")
    if out.exists():
        raise InputError(f"{out} exists already. Choose another --out.")
    _, start = with_start(study, journal.start_file if study.start_from else None)
    made = Made(fit_only(study, _federation(journal, _Remembered(journal), start)), {})
    model_file(study, [member.name for member in journal.terms.roster], made, start, "checkpoint").save(out)
