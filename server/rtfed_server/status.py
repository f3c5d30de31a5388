"""Where the sites and the studies stand. The fields' names are the keys of the commands' JSON."""

import time
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import Literal, NamedTuple

from rtfed.locks import is_held
from rtfed.wire.invitation import Coordinator
from rtfed.wire.keys import fingerprint
from rtfed_server.control import Presence
from rtfed_server.home import ServerHome
from rtfed_server.journal import Journal, each_journal, study_ids
from rtfed_server.presence import patiently
from rtfed_server.roster import Site

_ENDED = ("finished", "stopped")
_COARSEST_CLOCK_NS = 3 * 10**9
"""Of a file system. Two changes within it may get the same time."""


@dataclass(frozen=True)
class SiteStatus:
    id: str
    state: str
    fingerprint: str


@dataclass(frozen=True)
class SiteInStudy:
    id: str
    state: str
    connection: str
    note: str


@dataclass(frozen=True)
class StudyStatus:
    id: str
    title: str
    state: str
    reason: str
    """Why it stopped by itself, if it did."""
    running: bool
    round: int
    most_rounds: int
    waiting_for: list[str]
    sites: list[SiteInStudy]
    roster_fingerprint: str
    out: str
    created: str


@dataclass(frozen=True)
class StudyInBrief:
    id: str
    title: str
    task: str
    state: str
    running: bool
    round: int
    most_rounds: int
    waiting_for: list[str]
    created: str


@dataclass(frozen=True)
class ServerStatus:
    state: Literal["running", "not answering", "not running"]
    coordinator: Coordinator
    certificate_expires: datetime
    renews_itself: bool
    is_unconfirmed_copy: bool
    """Whether the home was restored on a machine that has no record of its revocations."""


class _Connection(NamedTuple):
    state: str
    note: str = ""


def server_status(home: ServerHome, presence: Presence | None) -> ServerStatus:
    return ServerStatus(
        "running" if presence else "not answering" if is_held(home.lock_file) else "not running",
        home.coordinator,
        home.certificate.not_valid_after_utc,
        home.issues_its_own(),
        is_unconfirmed_copy=not home.revocations.reconcile(),
    )


def site_statuses(home: ServerHome, presence: Presence | None) -> list[SiteStatus]:
    connections, by_name = _connections(home, presence), {}
    for site in home.roster.sites():
        member = site.member
        by_name[member.name] = SiteStatus(member.name, connections[member.signing].state, member.fingerprint)
    for name, expires in home.roster.invitations().items():
        by_name[name] = SiteStatus(name, "invited" if expires > time.time() else "invitation expired", "")
    return [by_name[name] for name in sorted(by_name)]


def study_statuses(home: ServerHome) -> list[StudyStatus]:
    """From oldest to newest."""
    connections = _connections(home, patiently(home))
    statuses = [_study_status(journal, connections) for journal in each_journal(home.studies_folder)]
    return sorted(statuses, key=lambda status: status.created)


def study_status(home: ServerHome, journal: Journal, presence: Presence | None) -> StudyStatus:
    return _study_status(journal, _connections(home, presence))


def studies_in_brief(home: ServerHome) -> list[StudyInBrief]:
    """From newest to oldest. It asks the server nothing, and reads an ended study again only if that has changed."""
    found = []
    for folder in (home.studies_folder / study for study in study_ids(home.studies_folder)):
        changed_ns = max(path.stat().st_mtime_ns for path in (folder, folder / "sites") if path.exists())
        is_settled = time.time_ns() - changed_ns > _COARSEST_CLOCK_NS
        last = _as_it_was(folder, changed_ns) if is_settled else None
        found.append(last if last and last.state in _ENDED else _in_brief(folder))
    return sorted(found, key=lambda brief: brief.created, reverse=True)


@lru_cache(maxsize=4096)
def _as_it_was(folder: Path, changed_ns: int) -> StudyInBrief:
    """A study ends, and opens again for a delivery, by files that are renamed into these folders."""
    return _in_brief(folder)


def _in_brief(folder: Path) -> StudyInBrief:
    with closing(Journal(folder)) as journal:
        study, stage = journal.terms.study, journal.stage
        return StudyInBrief(
            id=journal.files.id,
            title=study.title or study.task,
            task=study.task,
            state=stage,
            running=stage not in _ENDED and is_held(journal.files.lock_file),
            round=journal.round,
            most_rounds=journal.most_rounds,
            waiting_for=[] if stage in _ENDED else sorted(journal.waiting_for()),
            created=journal.created,
        )


def _connections(home: ServerHome, presence: Presence | None) -> dict[str, _Connection]:
    """By signing key."""
    no_server = "server not answering" if not presence and is_held(home.lock_file) else "server not running"

    def connection(site: Site) -> _Connection:
        if site.revoked or presence is None:
            return _Connection("revoked" if site.revoked else no_server)
        if since := presence.busy_since.get(site.member.signing):
            taken = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(since))
            note = f"It took a message at {taken}. It is silent until it replies, also if it has gone down."
            return _Connection("busy", note)
        return _Connection("connected" if site.member.signing in presence.online else "offline")

    return {site.member.signing: connection(site) for site in home.roster.sites()}


def _study_status(journal: Journal, connections: Mapping[str, _Connection]) -> StudyStatus:
    terms, waiting, sites = journal.terms, journal.waiting_for(), []
    for member in terms.roster:
        record, connection = journal.files.record(member.name), connections[member.signing]
        state = "left" if record.standing == "closed" else record.standing
        note = f"{waiting.get(member.name, record.note)} {connection.note}".strip()
        sites.append(SiteInStudy(member.name, state, connection.state, note))
    return StudyStatus(
        id=terms.id,
        title=terms.study.title or terms.study.task,
        state=journal.stage,
        reason=journal.files.reason,
        running=is_held(journal.files.lock_file),
        round=journal.round,
        most_rounds=journal.most_rounds,
        waiting_for=sorted(waiting),
        sites=sites,
        roster_fingerprint=fingerprint(terms.roster_fingerprint),
        out=str(journal.out),
        created=journal.created,
    )
