"""The sites that are invited, enrolled or revoked."""

import time
from collections.abc import Set
from dataclasses import dataclass
from pathlib import Path

from rtfed.errors import InputError, Refusal
from rtfed.sqlite import Database
from rtfed.wire.keys import is_sound_exchange_key
from rtfed.wire.messages import Enrolment, Member

_FORMAT = 1
_TABLES = """
CREATE TABLE invitations (site TEXT PRIMARY KEY COLLATE NOCASE, key TEXT NOT NULL UNIQUE, expires REAL NOT NULL);
CREATE TABLE sites (
    name TEXT NOT NULL COLLATE NOCASE,
    signing TEXT PRIMARY KEY,
    exchange TEXT NOT NULL UNIQUE,
    node_key BLOB NOT NULL UNIQUE,
    invitation TEXT NOT NULL UNIQUE,
    revoked INTEGER NOT NULL DEFAULT 0
);
CREATE UNIQUE INDEX one_key_a_name ON sites (name) WHERE NOT revoked;
"""


@dataclass(frozen=True)
class Site:
    member: Member
    node_key: bytes
    revoked: bool


class Roster(Database):
    """Read afresh for every request, so that a revocation holds at once."""

    def __init__(self, path: Path, *, new: bool = False) -> None:
        super().__init__(path, _FORMAT, _TABLES if new else None)

    def invite(self, name: str, key: str, expires: float) -> None:
        """Voids the site's earlier invitation."""
        with self.writing() as sql:
            if self._sites("name = ? AND NOT revoked", name):
                raise InputError(f"{name} is enrolled already. To give it new keys, first: rtfed server revoke {name}")
            sql.execute("REPLACE INTO invitations VALUES (?, ?, ?)", (name, key, expires))

    def invitations(self) -> dict[str, float]:
        """By site, when each expires."""
        return dict(self.rows("SELECT site, expires FROM invitations ORDER BY site"))

    def enrol(self, invitation: str, enrolment: Enrolment) -> None:
        """Uses up the invitation. A site that never got the answer may repeat itself."""
        member, node_key = enrolment.member, bytes.fromhex(enrolment.node_key)
        if not is_sound_exchange_key(member.exchange):
            raise Refusal("The exchange key is of small order, so masks made with it would hide nothing.")
        if Site(member, node_key, False) in self._sites("invitation = ?", invitation):
            return
        with self.writing() as sql:
            use = "DELETE FROM invitations WHERE key = ? AND site = ? COLLATE BINARY AND expires > ?"
            new = member.name, member.signing, member.exchange, node_key, invitation
            if not (
                sql.execute(use, (invitation, member.name, time.time())).rowcount
                and sql.execute("INSERT OR IGNORE INTO sites VALUES (?, ?, ?, ?, ?, 0)", new).rowcount
            ):
                raise Refusal("The invitation is not valid.")

    def knows_invitation(self, key: str) -> bool:
        return bool(self.rows("SELECT 1 FROM invitations WHERE key = ?", key) or self._sites("invitation = ?", key))

    def keys_of(self, name: str) -> set[str]:
        """The signing keys that a site of this name has had, and the keys of its invitations."""
        rows = self.rows("SELECT signing, invitation FROM sites WHERE name = ?", name)
        return {key for row in (*rows, *self.rows("SELECT key FROM invitations WHERE site = ?", name)) for key in row}

    def revoked_keys(self) -> set[str]:
        return {key for row in self.rows("SELECT signing, invitation FROM sites WHERE revoked") for key in row}

    def shut_out(self, keys: Set[str]) -> None:
        """Revokes the sites, and voids the invitations, that have any of these keys."""
        valid = "SELECT signing, invitation FROM sites WHERE NOT revoked UNION ALL SELECT key, key FROM invitations"
        if found := [(key,) for row in self.rows(valid) for key in row if key in keys]:
            with self.writing() as sql:
                sql.executemany("DELETE FROM invitations WHERE key = ?", found)
                sql.executemany("UPDATE sites SET revoked = 1 WHERE ? IN (signing, invitation)", found)

    def sites(self) -> list[Site]:
        """Also the revoked ones, by name and then from oldest to newest."""
        return self._sites("1")

    def enrolled(self) -> list[Site]:
        return self._sites("NOT revoked")

    def by_signing_key(self, key: str) -> Site | None:
        return next(iter(self._sites("signing = ?", key)), None)

    def by_node_key(self, key: bytes) -> Site | None:
        return next(iter(self._sites("node_key = ?", key)), None)

    def _sites(self, condition: str, *values: object) -> list[Site]:
        query = f"SELECT name, signing, exchange, node_key, revoked FROM sites WHERE {condition} ORDER BY name, rowid"
        return [
            Site(Member(name=name, signing=signing, exchange=exchange), node_key, bool(revoked))
            for name, signing, exchange, node_key, revoked in self.rows(query, *values)
        ]
