"""Where the sites and the studies stand."""

import time
from contextlib import closing
from typing import Any

from rtfed.console import printable
from rtfed.homes import is_held
from rtfed.listing import SHORT_ID
from rtfed.schema.keys import fingerprint
from rtfed_server.door import Door
from rtfed_server.home import ServerHome
from rtfed_server.journal import Journal, each_journal

Row = dict[str, Any]


def _connections(home: ServerHome) -> dict[str, str]:
    """By signing key."""
    with closing(Door(home)) as door:
        online = door.online()
    states = {True: "connected", False: "server not running" if online is None else "offline"}
    return {
        site.member.signing: "revoked" if site.revoked else states[site.member.signing in (online or ())]
        for site in home.roster.sites()
    }


def site_rows(home: ServerHome) -> list[Row]:
    connections = _connections(home)
    rows = {
        site.member.name: (connections[site.member.signing], fingerprint(site.member.signing))
        for site in home.roster.sites()
    }
    for name, expires in home.roster.invitations().items():
        rows[name] = ("invited" if expires > time.time() else "invitation expired", "")
    return [{"id": name, "state": state, "fingerprint": key} for name, (state, key) in sorted(rows.items())]


def study_rows(home: ServerHome) -> list[Row]:
    """From oldest to newest."""
    connections = _connections(home)
    rows = [_study_row(journal, connections) for journal in each_journal(home.studies_folder)]
    return sorted(rows, key=lambda row: row["created"])


def _study_row(journal: Journal, connections: dict[str, str]) -> Row:
    terms, entries = journal.terms, journal.sites()
    keys = {member.name: member.signing for member in terms.roster}
    return {
        "id": terms.id,
        "title": terms.study.title or terms.study.task,
        "state": journal.stage,
        "running": is_held(journal.lock_file),
        "round": journal.round,
        "most_rounds": journal.most_rounds,
        "waiting_for": [entry.name for entry in entries if entry.awaited],
        "sites": [
            {"id": one.name, "state": one.standing, "connection": connections[keys[one.name]], "note": one.note}
            for one in entries
        ],
        "roster_fingerprint": fingerprint(terms.roster_fingerprint),
        "out": str(journal.out),
        "created": journal.created,
    }


def study_lines(row: Row) -> list[str]:
    lines = [f"{row['id'][:SHORT_ID]}  {row['title']}", f"  {row['state']}, round {row['round']}"]
    if row["state"] not in ("finished", "stopped"):
        lines[-1] += f" of at most {row['most_rounds']}"
        if not row["running"]:
            lines.append(f"  Paused. Resume it with: rtfed study run STUDY --out {row['out']}")
        if row["waiting_for"]:
            lines.append(f"  Waiting for: {', '.join(row['waiting_for'])}")
        lines += [f"  {s['id']}: {s['state']}, {s['connection']}. {s['note']}".rstrip() for s in row["sites"]]
    return [*map(printable, lines)]
