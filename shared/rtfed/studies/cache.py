"""Patients' features, kept between commands. Each entry is filed under its patient, so that one can be erased."""

import base64
import contextlib
import hmac
import os
import re
import secrets
import time
from collections.abc import Iterable
from pathlib import Path

import platformdirs
from cryptography.fernet import Fernet, InvalidToken

from rtfed.files import private_folder, write_whole
from rtfed.locks import in_turn
from rtfed.schema import tensors
from rtfed.schema.patient_ids import canonical_id

CACHE_DAYS = 30
"""An entry that has not been used for this long is deleted."""
_KEY_BYTES = 32
_BARRED = ".excluded"
_ENTRY = re.compile(r"\.?(?:(?P<patient>[0-9a-f]{32})-)?[0-9a-f]{64}(?:\.[0-9a-f]{8})?")
"""Or the draft of one. Other programs may keep files in the folder too."""


def default_cache() -> Path:
    return Path(os.environ.get("RTFED_CACHE") or platformdirs.user_cache_path("rtfed")).absolute() / "features"


class FeatureCache:
    """IDs and what else could be looked up in a hospital's systems are keyed with a secret of the folder's own."""

    def __init__(self, folder: Path) -> None:
        self.folder = private_folder(folder)
        key_file = folder / "key"
        if not _is_key(key_file):
            with in_turn(folder / "key.lock", "another rtfed process"):
                if not _is_key(key_file):
                    empty_cache(folder)
                    write_whole(key_file, secrets.token_bytes(_KEY_BYTES), mode=0o600)
        self._secret = key_file.read_bytes()

    def entry(self, patient_id: str, recipe: str) -> Path:
        """`recipe` changes whenever the features would."""
        return self.folder / f"{self._patient(patient_id)}-{self._keyed(recipe)}"

    def load(self, entry: Path, features_type: type) -> tuple[object, bytes] | None:
        """The features and the note that was stored with them."""
        try:
            content = entry.read_bytes()
            os.utime(entry)
            return tensors.from_bytes(features_type, content), self._cipher.decrypt(tensors.read_note(content))
        except (FileNotFoundError, ValueError, InvalidToken):
            return None

    def store(self, entry: Path, features: object, note: bytes) -> None:
        barred = self.folder / f"{entry.name.partition('-')[0]}{_BARRED}"
        if not barred.exists():
            with contextlib.suppress(FileNotFoundError):  # The draft, or the whole cache, was erased meanwhile.
                write_whole(entry, tensors.to_bytes(features, self._cipher.encrypt(note).decode()), mode=0o600)
        if barred.exists():
            entry.unlink(missing_ok=True)

    def bar(self, patient_ids: Iterable[str]) -> None:
        """Erases these patients, under any spelling of their IDs, and never stores them again."""
        for patient_id in patient_ids:
            (self.folder / f"{self._patient(patient_id)}{_BARRED}").touch(mode=0o600)
        self.tidy()

    def tidy(self) -> None:
        """Deletes the entries that are old, barred, or filed under no patient."""
        oldest = time.time() - CACHE_DAYS * 86400
        barred = {file.stem for file in self.folder.glob(f"*{_BARRED}")}
        for file, patient in _entries(self.folder):
            with contextlib.suppress(FileNotFoundError):  # Another process may be here too.
                if patient is None or patient in barred or file.stat().st_mtime < oldest:
                    file.unlink()

    @property
    def _cipher(self) -> Fernet:
        return Fernet(base64.urlsafe_b64encode(hmac.digest(self._secret, b"\xffnotes", "sha256")))

    def _patient(self, patient_id: str) -> str:
        return self._keyed(canonical_id(patient_id))[:32]

    def _keyed(self, text: str) -> str:
        return hmac.digest(self._secret, text.encode(errors="backslashreplace"), "sha256").hex()


def empty_cache(folder: Path) -> None:
    for file, _ in _entries(folder):
        file.unlink(missing_ok=True)


def _entries(folder: Path) -> list[tuple[Path, str | None]]:
    return [(file, name["patient"]) for file in folder.glob("*") if (name := _ENTRY.fullmatch(file.name))]


def _is_key(file: Path) -> bool:
    return file.exists() and file.stat().st_size == _KEY_BYTES
