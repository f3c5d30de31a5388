"""What a receiver keeps in the home: for each patient a record, and the objects that are not yet in the cohort.

An object's file is named by its content and is never changed. Whatever changes a patient's files holds one lock.
"""

import hashlib
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import Literal

from pydantic import AwareDatetime, Field

from rtfed.errors import InputError
from rtfed.files import private_folder, safe_name, sync_folder
from rtfed.locks import Busy, in_turn, only_process
from rtfed.report.written import RECORD_FILE, Written, replace_files
from rtfed.schema.documents import Document
from rtfed.schema.patient_ids import canonical_id
from rtfed.schema.stored import read_stored, write_stored
from rtfed_client.cohorts import added_cohorts

IN_COHORT = "rtfed-received"
"""The part of a cohort's folder that is the receiver's."""
UNREAD = "._"
"""No reader opens a file or a folder whose name begins so."""
ASIDE = f"{UNREAD}aside"
"""In a patient's folder in the cohort: a series that is cut short, and a structure set that has been replaced."""
_OBJECT = re.compile(r"[A-Z]+-[0-9a-f]{24}\.dcm")
_RECORD = "patient.json"
_ERASING = ".erasing"


class Received(Document):
    """Of one patient. A transfer is one association, and is known by a number that rises."""

    format: Literal[1] = 1
    id: str
    """No other spelling of it is taken."""
    last: AwareDatetime
    """When the latest transfer brought its first object."""
    sent: dict[str, int] = Field(default_factory=dict)
    """By the file of each structure set, plan and dose, the latest transfer that brought it."""
    unfinished: tuple[int, ...] = ()
    """The transfers that have not ended well, or not yet."""
    accepted: bool = False
    """Whether the admin has said that nothing more will come."""
    revision: int = 1
    """It rises whenever the objects must be judged anew."""
    judged: int = 0
    places: tuple[Path, ...] = ()
    """The folders outside the home that the receiver has made for this patient."""
    in_cohort: bool = False
    waiting_for: str = ""
    advice: Path | None = None
    advised: str = ""
    """A digest of all that the advice was made from."""
    no_advice: str = ""
    """Why there is none."""

    @property
    def due(self) -> bool:
        return self.judged != self.revision

    @property
    def is_settled(self) -> bool:
        return not (self.due or self.waiting_for or self.no_advice)


class Running(Document):
    """How a receiver was last started."""

    format: Literal[1] = 1
    listening: str
    keep_free_mb: int
    model: str | None = None
    advice: Path | None = None


@dataclass(frozen=True)
class Stored:
    path: Path

    @property
    def kind(self) -> str:
        """RTSTRUCT, RTPLAN, RTDOSE, CT or PT."""
        return self.path.name.partition("-")[0]

    @property
    def is_image(self) -> bool:
        return not self.kind.startswith("RT")


def key_of(patient_id: str) -> str:
    """The same for every spelling."""
    return hashlib.sha256(canonical_id(patient_id).encode(errors="backslashreplace")).hexdigest()[:32]


def stored_in(*folders: Path) -> list[Stored]:
    """Only what a receiver has written, which its names show."""
    return [Stored(path) for folder in folders for path in sorted(folder.glob("*")) if _OBJECT.fullmatch(path.name)]


def deliveries(place: Path) -> list[Path]:
    """The numbered folders in a patient's folder in the cohort."""
    return sorted(folder for folder in place.glob("*") if folder.name.isdecimal())


def draft_for(place: Path, key: str) -> Path:
    """Where the next of those is put together."""
    return place.with_name(f"{UNREAD}{key}")


class Inbox:
    """Of one cohort."""

    def __init__(self, home: Path, cohort: str) -> None:
        self.home, self.cohort = home, cohort
        self.folder = _root(home) / "cohorts" / cohort
        self.lock_file = self.folder / "receiver.lock"
        self.running_file = self.folder / "receiver.json"
        self.nudge_file = self.folder / "decided"
        self.scratch = self.folder / "scratch"
        """For what is still being received or written. It is of no use once its process has ended."""
        self._patients = self.folder / "patients"

    def as_only_receiver(self) -> AbstractContextManager[None]:
        for folder in (self.home, *reversed(self.folder.parents[:2]), self.folder, self._patients):
            private_folder(folder)
        running = f'A receiver is running for the cohort "{self.cohort}" already. Stop it first.'
        return only_process(self.lock_file, running, patience_seconds=1)

    def locked(self) -> AbstractContextManager[None]:
        return in_turn(self.folder / "inbox.lock", "the receiver")

    def patients(self) -> list[str]:
        return sorted(file.parent.name for file in self._patients.glob(f"*/{_RECORD}"))

    def unsettled(self) -> list[str]:
        """Those of the `patients` who wait for something. A record is read only if it is new to this process."""
        found = []
        for key in sorted(os.listdir(self._patients)):  # noqa: PTH208 (far quicker than a Path for each)
            with suppress(FileNotFoundError, NotADirectoryError):
                status = os.stat(file := f"{self._patients}/{key}/{_RECORD}")  # noqa: PTH116
                if not _is_settled(file, (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)):
                    found.append(key)
        return found

    def folder_of(self, key: str) -> Path:
        return self._patients / key

    def record(self, key: str) -> Received | None:
        try:
            return read_stored(Received, self.folder_of(key) / _RECORD)
        except FileNotFoundError:
            return None

    def change(self, key: str, record: Received, **changes: object) -> Received:
        """Only while `locked`."""
        write_stored(self.folder_of(key) / _RECORD, changed := record.model_copy(update=changes))
        return changed

    @contextmanager
    def holding(self, key: str) -> Iterator[Received | None]:
        """The record as it is while the lock is held. None if the patient has been erased."""
        with self.locked():
            yield self.record(key)

    def place_in_cohort(self, record: Received) -> Path | None:
        """None if the cohort has been removed."""
        cohort = added_cohorts(self.home).get(self.cohort)
        return cohort.path / IN_COHORT / safe_name(record.id) if cohort else None

    def held(self, key: str, record: Received) -> list[Stored]:
        """The objects that no study reads, in the home or set aside in the cohort."""
        place = self.place_in_cohort(record)
        return stored_in(*([place / ASIDE] if place else []), self.folder_of(key))

    def places_of(self, key: str) -> set[Path]:
        """A patient's folders outside the inbox. The cohort may have been moved since they were made."""
        record = self.record(key)
        return {*filter(None, (*record.places, self.place_in_cohort(record)))} if record else set()

    def keep(self, file: Path, name: str, patient_id: str, transfer: int) -> None:
        """Only while `locked`. The record comes first, so that no object is ever there without it."""
        key, now = key_of(patient_id), datetime.now(UTC)
        folder = self.folder_of(key)
        if not (record := self.record(key)):
            private_folder(folder)
            sync_folder(folder.parent)
            record = Received(id=patient_id, last=now)
        changes: dict[str, object] = {}
        if transfer not in record.unfinished:
            changes = {"unfinished": (*record.unfinished, transfer), "last": now, "accepted": False}
        if not Stored(folder / name).is_image:
            changes |= {"sent": record.sent | {name: transfer}}
        if changes:
            self._revise(key, record, **changes)
        place = self.place_in_cohort(record)
        if not (place and any(place.glob(f"*/{name}"))):
            file.replace(folder / name)
            sync_folder(folder)

    def finish(self, key: str, transfer: int, still_open: set[int]) -> None:
        """A transfer that ends well makes up for those that were broken off before it."""
        with self.holding(key) as record:
            if record:
                left = tuple(other for other in record.unfinished if other != transfer and other in still_open)
                self._revise(key, record, unfinished=left)

    def accept(self, patient_id: str) -> None:
        with self.holding(key := key_of(patient_id)) as record:
            self._revise(key, self._required(record, patient_id), unfinished=(), accepted=True)
        self.nudge_file.touch(mode=0o600)

    def discard(self, patient_id: str) -> None:
        """Deletes what is held. Of a patient who is not in the cohort, the advice and the record go too."""
        with self.holding(key := key_of(patient_id)) as found:
            record = self._required(found, patient_id)
            if record.in_cohort or ((place := self.place_in_cohort(record)) and deliveries(place)):
                self._revise(key, record, unfinished=())
                for stored in self.held(key, record):
                    stored.path.unlink()
            else:
                self._erase(key)
        self.nudge_file.touch(mode=0o600)

    def erase(self, key: str) -> None:
        """All that the receiver has written of a patient, in the home, the cohort and the advice, and nothing else."""
        with self.locked():
            self._erase(key)

    def empty_scratch(self) -> None:
        """Only as the only receiver."""
        _delete(self.scratch)
        private_folder(self.scratch)

    def _revise(self, key: str, record: Received, **changes: object) -> None:
        self.change(key, record, revision=record.revision + 1, **changes)

    def _erase(self, key: str) -> None:
        for stored in stored_in(self.folder_of(key)):
            stored.path.unlink()
        if record := self.record(key):
            current, away = self.place_in_cohort(record), []
            has_moved = current is not None and current.exists()
            for place in sorted(self.places_of(key)):
                if place.parent.exists():
                    _erase_from(place, key)
                elif place in record.places and not (has_moved and place.parent.name == IN_COHORT):
                    away.append(place)
            if away:  # The record stays, since it is how they are found.
                self.change(key, record, places=tuple(away))
                raise InputError(
                    f"{away[0].parent} is not there, so what a receiver wrote cannot be erased from it. If it is gone"
                    " for good, make an empty folder in its place."
                )
        _delete(self.folder_of(key))

    def _required(self, record: Received | None, patient_id: str) -> Received:
        if record is None:
            raise InputError(f'The cohort "{self.cohort}" has received nothing under the ID "{patient_id}".')
        return record


@lru_cache(maxsize=1 << 16)
def _is_settled(file: str, state: tuple[int, ...]) -> bool:
    return read_stored(Received, Path(file)).is_settled


def inboxes(home: Path) -> list[Inbox]:
    return [Inbox(home, folder.parent.name) for folder in sorted(_root(home).glob("cohorts/*/patients"))]


def mark_for_erasure(home: Path, patient_id: str) -> None:
    """So that any later command can finish it, if this process is killed."""
    if _root(home).exists():
        (_root(home) / f"{key_of(patient_id)}{_ERASING}").touch(mode=0o600)


def erase_marked(home: Path) -> None:
    """A folder that cannot be reached keeps nothing else from being erased."""
    faults: dict[Path, Exception] = {}
    for mark in _root(home).glob(f"*{_ERASING}"):
        for inbox in inboxes(home):
            with suppress(Busy), only_process(inbox.lock_file, ""):  # A receiver that runs clears its own away.
                inbox.empty_scratch()
            try:
                inbox.erase(mark.stem)
            except (InputError, OSError) as error:
                faults[mark] = error
        if mark not in faults:
            mark.unlink(missing_ok=True)
    if faults:
        raise InputError(" ".join(dict.fromkeys(map(str, faults.values()))))


def _erase_from(place: Path, key: str) -> None:
    """The folder stays if somebody has put a file of their own into it, or has edited one."""
    if place.parent.name == IN_COHORT:
        _delete(draft_for(place, key))
        for stored in stored_in(*deliveries(place), place / ASIDE):
            stored.path.unlink()
    elif place.is_dir():
        replace_files(place, {}, stale=Written(place).digests)
        (place / RECORD_FILE).unlink()
    for folder in (*place.glob("*"), place):
        with suppress(OSError):
            folder.rmdir()


def _root(home: Path) -> Path:
    return home / "received"


def _delete(folder: Path) -> None:
    if folder.exists():
        shutil.rmtree(folder)
