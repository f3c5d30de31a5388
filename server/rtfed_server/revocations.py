"""Keeps revocations where a restored backup cannot undo them, and notices when that has failed.

Each revoked key is also recorded in a folder outside the home. While either the home or that record is still the
original, the two together hold every revocation. If both are copies, as on a new machine, only the admin can say.
"""

import secrets
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Literal

import platformdirs

from rtfed.errors import RtfedError
from rtfed.files import private_folder, write_whole
from rtfed.schema.documents import Document
from rtfed.schema.stored import read_stored, write_stored
from rtfed_server.roster import Roster

_STAMP, _ANCHOR, _SUFFIX = "stamp.json", "stamp.anchor", ".revoked"


class _Stamp(Document):
    format: Literal[1] = 1
    anchor: tuple[int, int]
    """The inode and the time of the last change of the file beside it, neither of which a copy can carry over."""
    record: Path


class Revocations:
    def __init__(self, home: Path, coordinator_key: str, roster: Roster) -> None:
        self._home, self._roster = home, roster
        self._usual = platformdirs.user_state_path("rtfed-revocations", appauthor=False) / coordinator_key

    @property
    def record(self) -> Path:
        """The one that the home has used so far, since a service and its admin's shell may differ in the usual one."""
        stamp = _stamp_in(self._home)
        return stamp.record if stamp and _is_original(stamp.record) else self._usual

    def reconcile(self, *, vouched: bool = False) -> bool:
        """Gives the roster and the record what the other holds. False if both are copies, and so may both be behind."""
        record = self.record
        recorded = _keys_in(record)
        self._roster.shut_out(recorded)
        never_stamped = not (self._home / _STAMP).exists()
        if not (vouched or never_stamped or _is_original(self._home) or _is_original(record)):
            return False
        missing = self._roster.revoked_keys() - recorded
        if missing or not _is_original(record):
            with suppress(OSError):  # Without a record, every copy of the home is in doubt.
                _write(record, missing)
        stamp = _stamp_in(self._home)
        if not (stamp and stamp.record == record and _is_original(self._home)):
            _stamp(self._home, record)
        return True

    def add(self, keys: Iterable[str]) -> None:
        """Stamps both folders anew, so that even a restore of only the changed files shows as one."""
        record, keys = self.record, set(keys)
        record_is_original, home_is_original = _is_original(record), _is_original(self._home)
        try:
            if record_is_original:
                _write(record, keys)
        except OSError as error:
            raise RtfedError(
                f"The keys are shut out, but a restore would let them in again: {record} cannot be written"
                f" ({error.strerror}). Mend that, and run the command again."
            ) from None
        finally:
            self._roster.shut_out(keys)
            if home_is_original:
                _stamp(self._home, record)


def _keys_in(record: Path) -> set[str]:
    try:
        return {file.stem for file in record.iterdir() if file.suffix == _SUFFIX}
    except OSError:
        return set()


def _write(record: Path, keys: Iterable[str]) -> None:
    private_folder(record)
    for key in keys:
        write_whole(record / f"{key}{_SUFFIX}", b"", mode=0o600)
    _stamp(record, record)


def _anchor_of(folder: Path) -> tuple[int, int]:
    status = (folder / _ANCHOR).stat()
    return status.st_ino, status.st_ctime_ns


def _stamp(folder: Path, record: Path) -> None:
    write_whole(folder / _ANCHOR, secrets.token_hex(16).encode(), mode=0o600)
    write_stored(folder / _STAMP, _Stamp(anchor=_anchor_of(folder), record=record))


def _stamp_in(folder: Path) -> _Stamp | None:
    try:
        return read_stored(_Stamp, folder / _STAMP)
    except OSError:
        return None


def _is_original(folder: Path) -> bool:
    try:
        return (stamp := _stamp_in(folder)) is not None and stamp.anchor == _anchor_of(folder)
    except OSError:
        return False
