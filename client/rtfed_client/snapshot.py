"""A study's patients as they were at approval: their features, under keyed hashes of their IDs.

The file is only ever replaced whole. So no reader stands in the way of an erasure, and no crash leaves half of it.
"""

import secrets
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from rtfed.errors import RtfedError
from rtfed.files import sync_folder
from rtfed.privacy.release import LEFT_OUT, Reason, part_named
from rtfed.schema import tensors
from rtfed.sqlite import Database, DatabaseError
from rtfed.studies.spill import Spill
from rtfed_client.patients import Participant

SNAPSHOT_FORMAT = 2
"""Format 1 has the same table, without patients who are only counted."""
_TABLE = "CREATE TABLE patients (key TEXT NOT NULL, part TEXT NOT NULL, features BLOB NOT NULL);"
_ROWS = "SELECT key, part, features FROM patients ORDER BY rowid"

Excluded = Callable[[], set[str]]
_Row = tuple[str, str, bytes]


@contextmanager
def _opened(path: Path) -> Iterator[Database]:
    try:
        with closing(Database(path, SNAPSHOT_FORMAT)) as database, database.explained():
            yield database
    except ValueError as error:
        raise DatabaseError(path, error) from None


def write_snapshot(path: Path, participants: Sequence[Participant], excluded: Excluded) -> None:
    _replace(path, lambda: ((p.key, p.part, tensors.to_bytes(p.features, "")) for p in participants), excluded)


def read_snapshot(path: Path, features_type: type) -> list[Participant]:
    def kind_in(part: str) -> type:
        return Reason if part in LEFT_OUT else features_type

    with _opened(path) as database:
        spill = Spill(path.parent)
        return [
            Participant(key, part_named(part), spill.keep(tensors.from_bytes(kind_in(part), kept)))
            for key, part, kept in database.execute(_ROWS)
        ]


def erase_excluded(path: Path, excluded: Excluded) -> None:
    def rows() -> Iterator[_Row]:
        with _opened(path) as database:
            yield from database.execute(_ROWS)

    with _opened(path) as database:
        present = {key for (key,) in database.execute("SELECT key FROM patients")}
    if present & excluded():
        _replace(path, rows, excluded)


def delete_drafts(path: Path) -> None:
    """A process that is still writing one starts again, and so sees the latest exclusions."""
    for draft in path.parent.glob(f"{path.name}.*"):
        draft.unlink(missing_ok=True)


def _replace(path: Path, rows: Callable[[], Iterable[_Row]], excluded: Excluded) -> None:
    while True:
        draft = path.with_name(f"{path.name}.{secrets.token_hex(4)}")
        # The draft exists before the exclusions are read, so that a later exclusion finds it.
        draft.touch(mode=0o600)
        try:
            barred = excluded()
            _fill(draft, (row for row in rows() if row[0] not in barred))
            draft.replace(path)
            sync_folder(path.parent)
            return
        except (FileNotFoundError, RtfedError):
            if draft.exists():
                raise
        finally:
            draft.unlink(missing_ok=True)


def _fill(draft: Path, rows: Iterable[_Row]) -> None:
    with _opened(draft) as database:
        database.execute("PRAGMA journal_mode = MEMORY")
        with database.writing():
            database.migrate(_TABLE, to_format=SNAPSHOT_FORMAT)
            database.executemany("INSERT INTO patients VALUES (?, ?, ?)", rows)
