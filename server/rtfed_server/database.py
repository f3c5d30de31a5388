"""The coordinator's SQLite files."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rtfed.errors import RtfedError

FORMAT = 1


class Database:
    def __init__(self, path: Path, tables: str | None = None) -> None:
        """With `tables`, makes the file if it is not there."""
        self._path = path
        with self._explained():
            mode = "rwc" if tables else "rw"
            self._sql = sqlite3.connect(f"{path.as_uri()}?mode={mode}", uri=True, timeout=60, isolation_level=None)
            (version,) = self._sql.execute("PRAGMA user_version").fetchone()
            if version > FORMAT:
                raise RtfedError(f"{path} was written by a later rtfed (format {version}). Upgrade rtfed.")
            if tables and not version:
                path.chmod(0o600)
                self._sql.executescript(f"BEGIN; {tables} PRAGMA user_version = {FORMAT}; COMMIT;")
            self._sql.execute("PRAGMA synchronous = EXTRA")

    def close(self) -> None:
        self._sql.close()

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        with self._explained(), self._sql:
            self._sql.execute("BEGIN IMMEDIATE")
            yield self._sql

    def rows(self, query: str, *values: object) -> list[tuple[Any, ...]]:
        with self._explained():
            return self._sql.execute(query, values).fetchall()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise RtfedError(f"{self._path} cannot be used: {error}.") from None
