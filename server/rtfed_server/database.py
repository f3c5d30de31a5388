"""The coordinator's SQLite files."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rtfed.errors import RtfedError
from rtfed.sqlite import Connection


class Database:
    def __init__(self, path: Path, latest: int, tables: str | None = None) -> None:
        """`latest` is the format that this version writes. With `tables`, makes the file if it is not there."""
        self._path = path
        if tables:
            path.touch(0o600)
        with self._explained():
            self._sql = Connection(path)
            if (version := self.format) > latest:
                raise RtfedError(f"{path} was written by a later rtfed (format {version}). Upgrade rtfed.")
            self._sql.execute("PRAGMA synchronous = EXTRA")
            if tables and not version:
                self._sql.executescript(f"BEGIN; {tables} PRAGMA user_version = {latest}; COMMIT;")

    @property
    def format(self) -> int:
        return int(self.rows("PRAGMA user_version")[0][0])

    def close(self) -> None:
        self._sql.close()

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        with self._explained(), self._sql.writing():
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
