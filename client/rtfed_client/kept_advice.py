"""The advice that a home keeps for the console.

A page can name other patients as similar cases, so any exclusion ends all of it. It lies in a folder that is named
after the exclusions so far. So none is shown afterwards, even if the erasure is cut off.
"""

import secrets
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from pydantic import AwareDatetime

from rtfed.errors import InputError
from rtfed.files import private_folder
from rtfed.schema.documents import Document
from rtfed.schema.stored import read_stored, write_stored
from rtfed_client.home import SiteHome
from rtfed_client.stamps import exclusions_stamp

KEPT_DAYS = 30
_RECORD = ".advice.json"


class About(Document):
    format: Literal[1] = 1
    patient: str
    model: str
    """Its signed-off name, or its file."""
    made: AwareDatetime
    notes: tuple[str, ...] = ()
    """What was said while it was made, such as that a dose was not used."""


@dataclass(frozen=True)
class KeptAdvice:
    folder: Path
    about: About

    @property
    def id(self) -> str:
        return self.folder.name


def kept_advice(home: SiteHome, advice_id: str) -> KeptAdvice:
    if advice_id.isalnum():
        with suppress(FileNotFoundError):
            folder = _current(home) / advice_id
            return KeptAdvice(folder, read_stored(About, folder / _RECORD))
    raise InputError(f"This advice is gone. It is deleted after {KEPT_DAYS} days, and whenever a patient is excluded.")


def all_advice(home: SiteHome) -> list[KeptAdvice]:
    """The latest first."""
    found = []
    for folder in sorted(_current(home).glob("*"), reverse=True):
        with suppress(FileNotFoundError):  # It is still being made.
            found.append(KeptAdvice(folder, read_stored(About, folder / _RECORD)))
    return found


@contextmanager
def new_folder(home: SiteHome) -> Iterator[Path]:
    """It stays if the block ends well, and nobody has been excluded since it began."""
    private_folder(home.folder)
    private_folder(home.advice_folder)
    erase_earlier_advice(home)
    folder = private_folder(_current(home)) / f"{time.time_ns():020d}{secrets.token_hex(2)}"
    try:
        yield private_folder(folder)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    finally:
        if folder.parent != _current(home):
            erase_earlier_advice(home)
            raise InputError("A patient was excluded meanwhile, so the advice was not kept. Ask for it again.")


def keep(folder: Path, patient_id: str, model: str, notes: Sequence[str]) -> KeptAdvice:
    """When all its files are there."""
    about = About(patient=patient_id, model=model, made=datetime.now(UTC), notes=tuple(notes))
    write_stored(folder / _RECORD, about)
    return KeptAdvice(folder, about)


def delete_advice(home: SiteHome, advice_id: str) -> None:
    shutil.rmtree(kept_advice(home, advice_id).folder)


def erase_earlier_advice(home: SiteHome) -> None:
    """All from before the latest exclusion, and all that is older than `KEPT_DAYS`."""
    if not (folders := [*home.advice_folder.glob("*")]):
        return
    current, oldest = _current(home), f"{time.time_ns() - KEPT_DAYS * 86_400 * 10**9:020d}"
    expired = [folder for folder in current.glob("*") if folder.name < oldest]
    for folder in (*(folder for folder in folders if folder != current), *expired):
        with suppress(FileNotFoundError):  # Another process may be here too.
            shutil.rmtree(folder)


def _current(home: SiteHome) -> Path:
    return home.advice_folder / exclusions_stamp(home)
