"""SQLite connections that say when they wait for another process."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rtfed.homes import Busy, patiently


class Connection(sqlite3.Connection):
    """To a file that exists; without a path, to a throwaway database. Each statement commits, outside `writing`."""

    def __init__(self, path: Path | None) -> None:
        address = f"{path.resolve().as_uri()}?mode=rw" if path else ""
        super().__init__(address, uri=True, timeout=1, isolation_level=None)
        self._path = path

    def execute(self, sql: str, parameters: Any = (), /) -> sqlite3.Cursor:
        def attempt() -> sqlite3.Cursor:
            try:
                return sqlite3.Connection.execute(self, sql, parameters)
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_BUSY:
                    raise Busy(str(self._path)) from None
                raise

        return patiently(attempt, "another rtfed process")

    @contextmanager
    def writing(self) -> Iterator[None]:
        """One transaction. It holds the lock from its first read, so that two processes cannot both pass a check."""
        self.execute("BEGIN EXCLUSIVE")
        with self:
            yield
