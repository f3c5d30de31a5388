"""Every SQLite file of rtfed: it has a format number, commits to the disk, and says when it waits for a lock."""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from rtfed.errors import RtfedError
from rtfed.locks import Busy, patiently


class DatabaseError(RtfedError):
    def __init__(self, path: Path | None, reason: object) -> None:
        super().__init__(f"{path} cannot be used: {reason}.")
        self.reason = str(reason)


class Database:
    """One connection, for the thread that opened it. Outside `writing`, each statement commits."""

    def __init__(self, path: Path | None, latest_format: int, tables: str | None = None) -> None:
        """Refuses a file of a later format. Without a path, the database is a throwaway one.

        The file must exist, unless `tables` gives the script that makes it.
        """
        self._path = path
        if path and tables:
            path.touch(0o600)
        with self.explained():
            address = f"{path.resolve().as_uri()}?mode=rw" if path else ""
            self._connection = sqlite3.connect(address, uri=True, timeout=1, isolation_level=None)
            if (found := self.format) > latest_format:
                self._connection.close()
                raise RtfedError(f"{path} was written by a later rtfed (format {found}). Upgrade rtfed.")
            self.execute("PRAGMA synchronous = EXTRA")
            self.execute("PRAGMA foreign_keys = ON")
        if tables and not found:
            with self.writing():
                self.migrate(tables, to_format=latest_format)

    @property
    def format(self) -> int:
        return int(self.value("PRAGMA user_version"))

    def close(self) -> None:
        self._connection.close()

    def rows(self, query: str, *values: object) -> list[tuple[Any, ...]]:
        with self.explained():
            return self.execute(query, values).fetchall()

    def value(self, query: str, *values: object) -> Any:
        """Of a query for one cell. None if there is no such row."""
        return next((cell for (cell,) in self.rows(query, *values)), None)

    @contextmanager
    def writing(self) -> Iterator[Self]:
        """One transaction. It holds the lock from its first read, so that two processes cannot both pass a check."""
        with self.explained():
            self.execute("BEGIN EXCLUSIVE")
            with self._connection:
                yield self

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Turns SQLite's own errors, which `execute` and its cursors raise, into a `DatabaseError`."""
        try:
            yield
        except sqlite3.Error as error:
            raise DatabaseError(self._path, error) from None

    def execute(self, sql: str, values: Sequence[object] = ()) -> sqlite3.Cursor:
        def attempt() -> sqlite3.Cursor:
            try:
                return self._connection.execute(sql, values)
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_BUSY:
                    raise Busy(str(self._path)) from None
                raise

        return patiently(attempt, "another rtfed process")

    def executemany(self, sql: str, rows: Iterable[Sequence[object]]) -> None:
        """Only inside `writing`."""
        self._connection.executemany(sql, rows)

    def migrate(self, script: str, *, to_format: int) -> None:
        """Only inside `writing`. It goes statement by statement, since `executescript` would end the transaction."""
        statement = ""
        for line in script.splitlines(keepends=True):
            if sqlite3.complete_statement(statement := statement + line):
                self.execute(statement)
                statement = ""
        self.execute(f"PRAGMA user_version = {to_format}")
