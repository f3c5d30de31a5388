"""A study's patients as they were at approval: their features, under keyed hashes of their IDs."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from rtfed.errors import RtfedError
from rtfed.federation.spill import Spill
from rtfed.privacy.release import Part
from rtfed.schema import tensors
from rtfed_client.patients import Participant

SNAPSHOT_FORMAT = 1


@contextmanager
def _opened(path: Path) -> Iterator[sqlite3.Connection]:
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=rw", uri=True, timeout=60)) as database, database:
            if database.execute("PRAGMA user_version").fetchone()[0] > SNAPSHOT_FORMAT:
                raise RtfedError(f"{path} was written by a later rtfed. Upgrade rtfed.")
            yield database
    except (sqlite3.Error, ValueError) as error:
        raise RtfedError(f"{path} cannot be used: {error}.") from None


def write_snapshot(path: Path, participants: Sequence[Participant]) -> None:
    path.unlink(missing_ok=True)
    path.touch(mode=0o600)
    with _opened(path) as database:
        database.execute(f"PRAGMA user_version = {SNAPSHOT_FORMAT}")
        database.execute("CREATE TABLE patients (key TEXT NOT NULL, part TEXT NOT NULL, features BLOB NOT NULL)")
        rows = ((one.key, one.part, tensors.to_bytes(one.features, "")) for one in participants)
        database.executemany("INSERT INTO patients VALUES (?, ?, ?)", rows)


def read_snapshot(path: Path, features_type: type) -> list[Participant]:
    with _opened(path) as database:
        rows = database.execute("SELECT key, part, features FROM patients ORDER BY rowid")
        spill = Spill(path.parent)
        return [
            Participant(key, Part(part), spill.keep(tensors.from_bytes(features_type, kept)))
            for key, part, kept in rows
        ]


def erase(path: Path, key: str) -> None:
    with _opened(path) as database:
        database.execute("PRAGMA secure_delete = ON")
        database.execute("DELETE FROM patients WHERE key = ?", (key,))
