"""Where the sites and the studies stand."""

import time
from contextlib import closing
from typing import Any

from rtfed.homes import is_held
from rtfed.listing import SHORT_ID
from rtfed.terminal import printable
from rtfed.wire.keys import fingerprint
from rtfed_server.control import ControlClient
from rtfed_server.home import ServerHome
from rtfed_server.journal import Journal, SiteEntry, each_journal

Row = dict[str, Any]


def _connections(home: ServerHome) -> dict[str, tuple[str, str]]:
    """By signing key, each with what more there is to say of it."""
    with closing(ControlClient(home)) as control:
        presence = control.presence()
    no_server = "server not answering" if not presence and is_held(home.lock_file) else "server not running"

    def connection(key: str) -> tuple[str, str]:
        if presence is None:
            return no_server, ""
        if since := presence.busy_since.get(key):
            taken = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(since))
            return "busy", f"It took a message at {taken}. It is silent until it replies, also if it has gone down."
        return "connected" if key in presence.online else "offline", ""

    return {
        site.member.signing: ("revoked", "") if site.revoked else connection(site.member.signing)
        for site in home.roster.sites()
    }


def site_rows(home: ServerHome) -> list[Row]:
    connections = _connections(home)
    rows = {
        site.member.name: (connections[site.member.signing][0], fingerprint(site.member.signing))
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


def _study_row(journal: Journal, connections: dict[str, tuple[str, str]]) -> Row:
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
        "sites": [_site_in_study(entry, *connections[keys[entry.name]]) for entry in entries],
        "roster_fingerprint": fingerprint(terms.roster_fingerprint),
        "out": str(journal.out),
        "created": journal.created,
    }


def _site_in_study(entry: SiteEntry, connection: str, more: str) -> Row:
    state = "left" if entry.standing == "closed" else entry.standing
    return {"id": entry.name, "state": state, "connection": connection, "note": f"{entry.note} {more}".strip()}


def study_lines(row: Row) -> list[str]:
    state, short = row["state"], row["id"][:SHORT_ID]
    lines = [f"{short}  {row['title']}", f"  {state}, round {row['round']}"]
    if state in ("approval", "training"):
        lines[-1] += f" of at most {row['most_rounds']}"
        if not row["running"]:
            lines.append(f"  Paused. Resume it with: rtfed study run STUDY --out {row['out']}")
    if state == "stopping":
        lines.append(f"  If the command that stops it was cut off, run it again: rtfed study stop {short}")
    if row["waiting_for"]:
        lines.append(f"  Waiting for: {', '.join(row['waiting_for'])}")
    for site in row["sites"]:
        is_notable = site["id"] in row["waiting_for"] or site["state"] in ("rejected", "left") or site["note"]
        if is_notable or state not in ("finished", "stopped"):
            lines.append(f"  {site['id']}: {site['state']}, {site['connection']}. {site['note']}".rstrip())
    return [*map(printable, lines)]
