"""A study's journal. Each request is entered before it is sent, and each total before it is used.

A study is resumed by running its `fit` from the start: the journal answers until it reaches the round that was cut off.
"""

from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

import numpy as np

from rtfed.errors import RtfedError
from rtfed.files import private_folder
from rtfed.schema.messages import Packet, Request, Terms
from rtfed_server.database import Database
from rtfed_server.rounds import Rounds, Sum, Sums

Stage = Literal["approval", "training", "delivery", "finished", "stopped"]

_FILE = "journal.sqlite"
_TABLES = """
CREATE TABLE study (
    terms TEXT NOT NULL,
    out TEXT NOT NULL,
    stage TEXT NOT NULL,
    most_rounds INTEGER NOT NULL,
    created TEXT NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%fZ', 'now'))
);
CREATE TABLE sites (
    name TEXT PRIMARY KEY,
    standing TEXT NOT NULL DEFAULT 'not reached',
    awaited INTEGER NOT NULL DEFAULT 1,
    note TEXT NOT NULL DEFAULT '',
    receipt TEXT NOT NULL DEFAULT ''
);
CREATE TABLE requests (round INTEGER PRIMARY KEY, digest TEXT NOT NULL, release TEXT NOT NULL);
CREATE TABLE totals (round INTEGER NOT NULL, site TEXT NOT NULL, noise_sd REAL NOT NULL, words BLOB NOT NULL);
CREATE INDEX totals_by_round ON totals (round);
"""


@dataclass(frozen=True)
class SiteEntry:
    name: str
    standing: str
    awaited: bool
    note: str
    receipt: str


class Journal(Database):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder / _FILE)
        self.folder = folder
        self.lock_file = folder / "run.lock"
        self.start_file = folder / "start.rtfed"

    @classmethod
    def create(cls, studies: Path, terms: Terms, out: Path, most_rounds: int) -> Self:
        """The journal appears whole or not at all."""
        draft = private_folder(private_folder(studies) / f".{terms.id}")
        with closing(Database(draft / _FILE, _TABLES)) as database, database.writing() as sql:
            study = terms.model_dump_json(), str(out), most_rounds
            sql.execute("INSERT INTO study (terms, out, most_rounds, stage) VALUES (?, ?, ?, 'approval')", study)
            sql.executemany("INSERT INTO sites (name) VALUES (?)", [(member.name,) for member in terms.roster])
        return cls(draft.rename(studies / terms.id))

    @cached_property
    def terms(self) -> Terms:
        return Terms.model_validate_json(self._field("terms"))

    @property
    def out(self) -> Path:
        return Path(self._field("out"))

    @property
    def stage(self) -> str:
        return self._field("stage")

    @property
    def created(self) -> str:
        return self._field("created")

    @property
    def most_rounds(self) -> int:
        return int(self._field("most_rounds"))

    @property
    def round(self) -> int:
        """The latest that was asked for."""
        return int(self.rows("SELECT coalesce(max(round), 0) FROM requests")[0][0])

    def _field(self, name: str) -> str:
        return str(self.rows(f"SELECT {name} FROM study")[0][0])

    def sites(self) -> list[SiteEntry]:
        rows = self.rows("SELECT * FROM sites ORDER BY name")
        return [SiteEntry(name, standing, bool(awaited), *rest) for name, standing, awaited, *rest in rows]

    def move_to(self, out: Path) -> None:
        with self.writing() as sql:
            sql.execute("UPDATE study SET out = ?", (str(out),))

    def enter(self, stage: Stage) -> None:
        """A study that has ended stays so."""
        with self.writing() as sql:
            if sql.execute("UPDATE study SET stage = ? WHERE stage NOT IN ('finished', 'stopped')", (stage,)).rowcount:
                sql.execute("UPDATE sites SET awaited = ?, note = ''", (stage not in ("finished", "stopped"),))

    def note_standing(self, site: str, standing: str) -> None:
        with self.writing() as sql:
            sql.execute("UPDATE sites SET standing = ?1 WHERE name = ?2 AND standing != ?1", (standing, site))

    def note_waiting(self, waiting: Mapping[str, str]) -> None:
        with self.writing() as sql:
            sql.execute("UPDATE sites SET awaited = 0, note = ''")
            sql.executemany("UPDATE sites SET awaited = 1, note = ?2 WHERE name = ?1", waiting.items())

    def recall(self, packet: Packet[Request]) -> Sums | None:
        number = packet.header.round
        if self.rows("SELECT 1 FROM requests WHERE round = ? AND digest != ?", number, packet.digest):
            raise RtfedError(
                f"Round {number} does not replay as it first ran. Resume with the versions of rtfed and its libraries,"
                " and on the kind of processor, that the study began with."
            )
        rows = self.rows("SELECT site, noise_sd, words FROM totals WHERE round = ? ORDER BY rowid", number)
        return Sums({site: Sum(np.frombuffer(words, "<u8"), sd) for site, sd, words in rows}) if rows else None

    def begin(self, packet: Packet[Request]) -> None:
        with self.writing() as sql:
            request = packet.header.round, packet.digest, packet.header.release
            sql.execute("INSERT OR IGNORE INTO requests VALUES (?, ?, ?)", request)
            sql.execute("UPDATE sites SET awaited = 1, note = ''")

    def complete(self, number: int, sums: Sums) -> None:
        with self.writing() as sql:
            totals = [(number, site, one.noise_sd, one.words.tobytes()) for site, one in sums.by_site.items()]
            sql.executemany("INSERT INTO totals VALUES (?, ?, ?, ?)", totals)
            sql.executemany("UPDATE sites SET receipt = ?2, awaited = 0 WHERE name = ?1", sums.receipts.items())


@dataclass(frozen=True)
class Journaled:
    journal: Journal
    live: Rounds

    def sums(self, packet: Packet[Request], size: int, *, by_site: bool) -> Sums:
        if (sums := self.journal.recall(packet)) is None:
            self.journal.begin(packet)
            sums = self.live.sums(packet, size, by_site=by_site)
            self.journal.complete(packet.header.round, sums)
        return sums


def study_ids(studies: Path) -> list[str]:
    return sorted(file.parent.name for file in studies.glob(f"[!.]*/{_FILE}"))


def each_journal(studies: Path) -> Iterator[Journal]:
    """Each is open until the next is taken."""
    for study in study_ids(studies):
        with closing(Journal(studies / study)) as journal:
            yield journal
