"""Makes, opens and migrates the ledger's file."""

from importlib.resources import files
from pathlib import Path

from rtfed.errors import RtfedError
from rtfed.sqlite import Database, DatabaseError

RENYI_ORDER = 2.5
_SCRIPTS = ("ledger.sql", "ledger-2.sql")
"""Each raises the format by one."""
LEDGER_FORMAT = len(_SCRIPTS)


class LedgerError(RtfedError):
    """The ledger cannot be read or written, so nothing may leave."""


def new_database(path: Path | None) -> Database:
    """Without a path, a throwaway one, which SQLite moves to a nameless file when it grows."""
    if path is not None:
        path.touch(mode=0o600, exist_ok=False)
    with Database(path, LEDGER_FORMAT).writing() as database:
        _upgrade(database)
        database.execute("INSERT INTO ledger VALUES (?)", (RENYI_ORDER,))
    return database


def opened_database(path: Path) -> Database:
    """Never makes a new ledger, which would give every patient a fresh budget."""
    try:
        database = Database(path, LEDGER_FORMAT)
        if (version := database.format) < 1 or database.rows("PRAGMA integrity_check") != [("ok",)]:
            database.close()
            raise DatabaseError(path, "integrity check failed")
    except DatabaseError as error:
        raise LedgerError(f"{path} is missing or damaged ({error.reason}). Restore it from a backup.") from None
    if version < LEDGER_FORMAT:
        try:
            with database.writing():
                _upgrade(database)
        except DatabaseError as error:
            raise LedgerError(f"{path} could not be brought up to date ({error.reason}), and is unchanged.") from None
    return database


def _upgrade(database: Database) -> None:
    for done in range(database.format, LEDGER_FORMAT):
        script = files("rtfed_client").joinpath(_SCRIPTS[done]).read_text(encoding="utf-8")
        database.migrate(script, to_format=done + 1)
