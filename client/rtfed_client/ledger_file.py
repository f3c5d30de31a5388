"""Makes, opens and migrates the ledger's file."""

import sqlite3
from importlib.resources import files
from pathlib import Path

from rtfed.errors import RtfedError
from rtfed.sqlite import Connection

RENYI_ORDER = 2.5
_SCRIPTS = ("ledger.sql", "ledger-2.sql")
"""Each raises the format by one."""
LEDGER_FORMAT = len(_SCRIPTS)


class LedgerError(RtfedError):
    """The ledger cannot be read or written, so nothing may leave."""


def new_database(path: Path | None) -> Connection:
    """Without a path, a throwaway one, which SQLite moves to a nameless file when it grows."""
    if path is not None:
        path.touch(mode=0o600, exist_ok=False)
    database = _connected(path)
    with database.writing():
        _upgrade(database)
        database.execute("INSERT INTO ledger VALUES (?)", (RENYI_ORDER,))
    return database


def opened_database(path: Path) -> Connection:
    """Never makes a new ledger, which would give every patient a fresh budget."""
    try:
        database = _connected(path)
        if (version := _format(database)) > LEDGER_FORMAT:
            raise LedgerError(f"{path} was written by a later rtfed (ledger format {version}). Upgrade rtfed.")
        if version < 1 or database.execute("PRAGMA integrity_check").fetchone() != ("ok",):
            raise sqlite3.DatabaseError("integrity check failed")
    except sqlite3.Error as error:
        raise LedgerError(f"{path} is missing or damaged ({error}). Restore it from a backup.") from None
    if version < LEDGER_FORMAT:
        try:
            with database.writing():
                _upgrade(database)
        except sqlite3.Error as error:
            raise LedgerError(f"{path} could not be brought up to date ({error}), and is unchanged.") from None
    return database


def _connected(path: Path | None) -> Connection:
    database = Connection(path)
    database.execute("PRAGMA synchronous = EXTRA")
    database.execute("PRAGMA foreign_keys = ON")
    return database


def _format(database: Connection) -> int:
    return int(database.execute("PRAGMA user_version").fetchone()[0])


def _upgrade(database: Connection) -> None:
    """Statement by statement, since `executescript` would end the transaction."""
    for script in _SCRIPTS[_format(database) :]:
        statement = ""
        for line in files("rtfed_client").joinpath(script).read_text(encoding="utf-8").splitlines(keepends=True):
            if sqlite3.complete_statement(statement := statement + line):
                database.execute(statement)
                statement = ""
    database.execute(f"PRAGMA user_version = {LEDGER_FORMAT}")
