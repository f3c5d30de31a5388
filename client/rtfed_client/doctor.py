"""Checks all that a site needs in order to take part."""

import os
import shutil
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile

from rtfed.errors import InputError, RtfedError
from rtfed.listing import SHORT_ID
from rtfed.locks import is_held
from rtfed.schema.stored import read_stored
from rtfed.studies.cache import default_cache
from rtfed_client import backups
from rtfed_client.cohorts import AddedCohort, added_cohorts, stored_cohort
from rtfed_client.connection import Connection, Unreachable
from rtfed_client.home import SiteHome
from rtfed_client.node import Node
from rtfed_client.receiver.inbox import Inbox, Running, inboxes
from rtfed_client.signoffs import SignOff, checked_copy, sign_offs
from rtfed_client.timetable import size

LEAST_FREE_BYTES = 200e6
_PROBE_BYTES = 1 << 20


@dataclass(frozen=True)
class Check:
    """The fields' names are the keys of the command's JSON."""

    id: str
    ok: bool
    cause: str | None
    detail: str


def examine(home: SiteHome) -> list[Check]:
    membership = home.membership

    def keys() -> str:
        ours, theirs = membership.member.fingerprint, membership.coordinator.fingerprint
        return f"{membership.name} is {ours}; its coordinator is {theirs}."

    def ledger() -> str:
        home.check_current()
        return f"It holds {len(home.ledger.studies())} studies."

    def policy() -> str:
        return f"Epsilon {home.policy.study_epsilon:g} a study, and {home.policy.lifetime_epsilon:g} in all."

    def connection() -> str:
        with closing(Connection(membership, home.route)) as way:
            welcome = way.hello()
            Node(way)
            backups.stop_if_behind(home, backups.own_receipts(home, welcome.receipts))
            return f"The coordinator answers at {membership.coordinator.address}, {way.way}."

    def client() -> str:
        return "It is running." if is_held(home.lock_file) else "It is not running. Start it with: rtfed client"

    checks = {"keys": keys, "connection": connection, "ledger": ledger, "policy": policy, "client": client}
    checks |= {"disk": partial(_disk, home), "cache": _cache, "rounds": partial(_rounds, home)}
    checks |= {f"model {entry.name}": partial(_model, home, entry) for entry in sign_offs(home) if not entry.withdrawn}
    checks |= {f"receiver {inbox.cohort}": partial(_receiver, inbox) for inbox in inboxes(home.folder)}
    cohorts = {f"cohort {name}": partial(_cohort, cohort) for name, cohort in added_cohorts(home.folder).items()}
    return [_run(name, check) for name, check in (checks | cohorts).items()]


def _disk(home: SiteHome) -> str:
    return _room(home.folder, LEAST_FREE_BYTES, "nothing is sent")


def _cache() -> str:
    folder = default_cache()
    nearest = next(place for place in (folder, *folder.parents) if place.exists())
    return f"{folder}: {_room(nearest, LEAST_FREE_BYTES, 'no study can be approved')}"


def _room(folder: Path, least_bytes: float, consequence: str) -> str:
    """It also writes, since a quota or a read-only disk does not show in the free space."""
    if (free := shutil.disk_usage(folder).free) < least_bytes:
        raise RtfedError(f"Only {size(free)} are free at {folder}. With a full disk {consequence}. Make room.")
    try:
        with TemporaryFile(dir=folder) as probe:
            probe.write(bytes(_PROBE_BYTES))
            probe.flush()
            os.fsync(probe.fileno())
    except OSError as error:
        raise RtfedError(f"{folder} cannot be written: {error.strerror}. Until it can, {consequence}.") from None
    return f"{size(free)} are free."


def _model(home: SiteHome, entry: SignOff) -> str:
    checked_copy(home, entry)
    return entry.in_words


def _receiver(inbox: Inbox) -> str:
    """It connects to nothing: the lock says whether the receiver runs."""
    records = [*filter(None, map(inbox.record, inbox.patients()))]
    waiting = f"Patients who wait: {sum(not record.is_settled for record in records)} (rtfed client waiting)."
    if not (is_held(inbox.lock_file) and inbox.running_file.exists()):
        return f"It is not running. {waiting}"
    running = read_stored(Running, inbox.running_file)
    _room(inbox.folder, running.keep_free_mb << 20, "every object is refused")
    _room(stored_cohort(inbox.home, inbox.cohort).path, LEAST_FREE_BYTES, "no patient joins the cohort")
    if running.advice:
        _room(running.advice, LEAST_FREE_BYTES, "there is no advice")
    states = {entry.name: entry.withdrawn for entry in sign_offs(SiteHome(inbox.home))}
    if running.model and states.get(running.model):
        raise RtfedError(f'The sign-off of its model, "{running.model}", is withdrawn, so it gives no advice.')
    return f"It listens on {running.listening}. {waiting}"


def _rounds(home: SiteHome) -> str:
    if stuck := next(iter(home.ledger.held_up()), None):
        raise RtfedError(
            f"Study {stuck.study[:SHORT_ID]} has been held up by a fault since {stuck.time} ({stuck.detail})."
            " The output of `rtfed client` says more."
        )
    return "No study is held up by a fault."


def _cohort(cohort: AddedCohort) -> str:
    if not cohort.path.exists():
        raise InputError(f"{cohort.path} is not there.")
    cohort.settings()
    return str(cohort.path)


def _run(name: str, check: Callable[[], str]) -> Check:
    try:
        return Check(name, ok=True, cause=None, detail=check())
    except (RtfedError, OSError) as error:
        return Check(name, ok=False, cause=error.cause if isinstance(error, Unreachable) else name, detail=str(error))
