"""A study's journal. Each request is entered before it is sent, and each total before it is used."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from rtfed.errors import InputError
from rtfed.files import private_folder, write_whole
from rtfed.listing import SHORT_ID, one_study
from rtfed.locks import only_process
from rtfed.schema.stored import write_stored
from rtfed.sqlite import Database
from rtfed.wire.messages import Packet, Request, Terms, receipt_in
from rtfed_server.rounds import Sum, Sums
from rtfed_server.study_folder import Manifest, StudyFolder

_FORMAT = 2
_FILE = "journal.sqlite"
_OUTS = "CREATE TABLE outs (out TEXT PRIMARY KEY)"
_TABLES = f"""
CREATE TABLE study (
    out TEXT NOT NULL,
    stage TEXT NOT NULL,
    most_rounds INTEGER NOT NULL,
    created TEXT NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%fZ', 'now'))
);
CREATE TABLE sites (name TEXT PRIMARY KEY, awaited INTEGER NOT NULL DEFAULT 1, note TEXT NOT NULL DEFAULT '');
CREATE TABLE requests (
    round INTEGER PRIMARY KEY, digest TEXT NOT NULL, release TEXT NOT NULL, witness BLOB, choices BLOB
);
CREATE TABLE totals (round INTEGER NOT NULL, site TEXT NOT NULL, noise_sd REAL NOT NULL, words BLOB NOT NULL);
CREATE INDEX totals_by_round ON totals (round);
{_OUTS};
"""


@dataclass(frozen=True)
class Asked:
    """A request as the journal has it. Of one that was entered in format 1, it has no witness and no choices."""

    digest: str
    release: str
    witness: bytes | None
    choices: bytes | None
    """What `fit` settled since the request before."""


class Journal(Database):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder / _FILE, _FORMAT)
        self.files = StudyFolder(folder)
        self._parameters_file = folder / "parameters"
        self._held = ExitStack()
        if self.format == 1:
            self._upgrade()
        self.terms = self.files.terms
        ((out, self.most_rounds, self.created),) = self.rows("SELECT out, most_rounds, created FROM study")
        self.out = Path(out)

    @classmethod
    def create(cls, studies: Path, manifest: Manifest, out: Path, most_rounds: int) -> Self:
        """The journal appears whole or not at all."""
        terms = manifest.terms
        draft = private_folder(private_folder(studies) / f".{terms.id}")
        write_stored(StudyFolder(draft).manifest_file, manifest)
        with closing(Database(draft / _FILE, _FORMAT, _TABLES)) as database, database.writing() as sql:
            sql.execute(
                "INSERT INTO study (out, most_rounds, stage) VALUES (?, ?, 'approval')", (str(out), most_rounds)
            )
            sql.execute("INSERT INTO outs VALUES (?)", (str(out),))
            sql.executemany("INSERT INTO sites (name) VALUES (?)", [(member.name,) for member in terms.roster])
        return cls(draft.rename(studies / terms.id))

    def _upgrade(self) -> None:
        """Format 1 kept here what is now in plain files. The server reads those once the manifest is there."""
        with self.writing() as sql:
            if self.format > 1:
                return
            if not self.files.manifest_file.exists():
                ((stage, terms),) = self.rows("SELECT stage, terms FROM study")
                for name, standing, receipt in self.rows("SELECT name, standing, receipt FROM sites"):
                    shown = receipt_in(receipt)
                    self.files.note(name, standing=standing, receipt=receipt, round=shown.round if shown else 0)
                    self.files.note(name, delivery="done" if stage == "finished" else "due")
                if stage in ("delivery", "stopped"):
                    self.files.ask_to_salvage()
                if stage == "stopped":
                    self.files.end()
                largest = self.value("SELECT coalesce(max(length(words)), 0) FROM totals")
                manifest = Manifest(terms=Terms.model_validate_json(terms), reply_bytes=largest)
                write_stored(self.files.manifest_file, manifest)
            sql.execute("ALTER TABLE requests ADD COLUMN witness BLOB")
            sql.execute("ALTER TABLE requests ADD COLUMN choices BLOB")
            sql.execute(_OUTS)
            sql.execute("INSERT INTO outs SELECT out FROM study")
            sql.execute(f"PRAGMA user_version = {_FORMAT}")

    def close(self) -> None:
        self._held.close()
        super().close()

    def become_sole_run(self) -> None:
        """Until it is closed. Refuses if another process runs the study."""
        running = f"Study {self.files.id[:SHORT_ID]} is being run by another process. See: rtfed study status"
        self._held.enter_context(only_process(self.files.lock_file, running, patience_seconds=2))

    @property
    def outs(self) -> set[Path]:
        """Every folder that it has been run with."""
        return {Path(out) for (out,) in self.rows("SELECT out FROM outs")}

    @property
    def stage(self) -> str:
        """One of "approval" and "training", or the `Ending` of its folder."""
        return self.files.ending or str(self.value("SELECT stage FROM study"))

    @property
    def round(self) -> int:
        """The latest that was asked for."""
        return int(self.value("SELECT coalesce(max(round), 0) FROM requests"))

    def waiting_for(self) -> dict[str, str]:
        """The sites that have yet to answer, or to take the model, each with its reason if it has given one."""
        if self.files.ending:
            return self.files.undelivered() if self.files.is_made else {}
        open_round = self.value("SELECT max(round) FROM requests WHERE round NOT IN (SELECT round FROM totals)")
        awaited = self.rows("SELECT name, note FROM sites WHERE awaited")
        return {site: note for site, note in awaited if self.files.record(site).round != open_round}

    def move_to(self, out: Path) -> None:
        with self.writing() as sql:
            sql.execute("UPDATE study SET out = ?", (str(out),))
            sql.execute("INSERT OR IGNORE INTO outs VALUES (?)", (str(out),))
        self.out = out

    def begin_training(self) -> None:
        with self.writing() as sql:
            sql.execute("UPDATE study SET stage = 'training'")

    def note_waiting(self, waiting: Mapping[str, str]) -> None:
        with self.writing() as sql:
            sql.execute("UPDATE sites SET awaited = 0, note = ''")
            sql.executemany(
                "UPDATE sites SET awaited = 1, note = ? WHERE name = ?", [(why, site) for site, why in waiting.items()]
            )

    def asked(self, number: int) -> Asked | None:
        rows = self.rows("SELECT digest, release, witness, choices FROM requests WHERE round = ?", number)
        return Asked(*rows[0]) if rows else None

    def totals(self, number: int) -> Sums:
        """Empty unless the round is complete."""
        rows = self.rows("SELECT site, noise_sd, words FROM totals WHERE round = ? ORDER BY rowid", number)
        return {site: Sum(np.frombuffer(words, "<u8"), noise_sd) for site, noise_sd, words in rows}

    def latest_parameters(self) -> bytes:
        """In full, as they were sent. Of earlier rounds there is only a witness."""
        return self._parameters_file.read_bytes() if self._parameters_file.exists() else b""

    def begin(self, packet: Packet[Request], witness: bytes, choices: bytes) -> None:
        write_whole(self._parameters_file, packet.payload, mode=0o600)
        request = packet.header.round, packet.digest, packet.header.release, witness, choices
        with self.writing() as sql:
            sql.execute("REPLACE INTO requests VALUES (?, ?, ?, ?, ?)", request)
            sql.execute("UPDATE sites SET awaited = 1, note = ''")

    def complete(self, number: int, sums: Sums) -> None:
        with self.writing() as sql:
            totals = [(number, site, total.noise_sd, total.words.tobytes()) for site, total in sums.items()]
            sql.executemany("INSERT INTO totals VALUES (?, ?, ?, ?)", totals)
            sql.execute("UPDATE sites SET awaited = 0, note = ''")


def study_ids(studies: Path) -> list[str]:
    return sorted(file.parent.name for file in studies.glob(f"[!.]*/{_FILE}"))


def study_folder(studies: Path, study: str) -> StudyFolder:
    """Opens the journal only if it has yet to be upgraded."""
    folder = StudyFolder(studies / study)
    if not folder.manifest_file.exists():
        Journal(folder.path).close()
    return folder


def chosen_study(studies: Path, start: str | None, *, only_open: bool = True) -> StudyFolder:
    """By the first letters of its ID. Without them the only study, or with `only_open` the only open one."""
    if start is not None:
        return study_folder(studies, one_study(start, study_ids(studies), "rtfed study status"))
    found = [study_folder(studies, study) for study in study_ids(studies)]
    if only_open and len(found) > 1:
        found = [folder for folder in found if folder.ending not in ("finished", "stopped")]
    if len(found) != 1:
        which = "are open" if only_open else "are known here"
        raise InputError(f"{len(found) or 'No'} studies {which}. Name one by its ID; see: rtfed study status")
    return found[0]


def each_journal(studies: Path) -> Iterator[Journal]:
    """Each is open until the next is taken."""
    for study in study_ids(studies):
        with closing(Journal(studies / study)) as journal:
            yield journal
