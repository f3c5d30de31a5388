"""Checks all that a site needs in order to take part."""

import os
import shutil
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from tempfile import TemporaryFile

from rtfed.errors import InputError, RtfedError
from rtfed.listing import SHORT_ID
from rtfed.locks import is_held
from rtfed_client import backups
from rtfed_client.cohorts import AddedCohort, added_cohorts
from rtfed_client.connection import Connection, Unreachable
from rtfed_client.home import SiteHome
from rtfed_client.node import Node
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
    checks |= {"disk": partial(_disk, home), "rounds": partial(_rounds, home)}
    cohorts = {f"cohort {name}": partial(_cohort, cohort) for name, cohort in added_cohorts(home.folder).items()}
    return [_run(name, check) for name, check in (checks | cohorts).items()]


def _disk(home: SiteHome) -> str:
    """It also writes, since a quota or a read-only disk does not show in the free space."""
    if (free := shutil.disk_usage(home.folder).free) < LEAST_FREE_BYTES:
        raise RtfedError(f"Only {size(free)} are free at {home.folder}. With a full disk nothing is sent. Make room.")
    try:
        with TemporaryFile(dir=home.folder) as probe:
            probe.write(bytes(_PROBE_BYTES))
            probe.flush()
            os.fsync(probe.fileno())
    except OSError as error:
        raise RtfedError(f"{home.folder} cannot be written: {error.strerror}. Until it can, nothing is sent.") from None
    return f"{size(free)} are free."


def _rounds(home: SiteHome) -> str:
    latest = [home.ledger.latest(entry.id) for entry in home.ledger.studies() if entry.open]
    if stuck := next((entry for entry in latest if entry.event == "fault"), None):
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
