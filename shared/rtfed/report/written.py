"""The one guard on what rtfed overwrites and deletes outside its own folders: only what it wrote, unchanged since.

A hidden record in each folder has the name and SHA-256 of the files written there. A patient's folder has its own,
so no record grows with the cohort, and none outlives the folder that it describes.
"""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

from rtfed.errors import InputError
from rtfed.files import file_sha256, write_whole
from rtfed.locks import in_turn
from rtfed.report import unrecorded
from rtfed.schema.documents import Document
from rtfed.schema.stored import read_stored
from rtfed.schema.study import Digest

RECORD_FILE = ".rtfed-written.json"
PAGE_FILE = "report.html"
METHODS_FILE = "methods.txt"
_LOCK_FILE = ".rtfed-written.lock"
_REMEDY = "Move it away, or write somewhere else."


class _Record(Document):
    format: Literal[1] = 1
    files: dict[str, tuple[Digest, ...]]
    """While a file is being replaced it has two digests, so that it is known wherever the process is killed."""


class Written:
    """What a folder's record says now. Names are relative to the folder, with forward slashes."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        if os.path.lexists(folder / RECORD_FILE):
            try:
                files = read_stored(_Record, folder / RECORD_FILE).files
            except InputError as error:
                raise InputError(f"{error} Nothing in that folder is replaced, so write somewhere else.") from None
        else:
            files = {name: (file_sha256(folder / name),) for name in unrecorded.files_in(folder)}
        self.digests = {name: known for name, known in files.items() if os.path.lexists(folder / name)}

    @property
    def of_the_page(self) -> list[str]:
        """The files that go when the page is replaced."""
        return [name for name in self.digests if name.startswith("figures/") or name == METHODS_FILE]

    def is_ours(self, name: str, *also: str) -> bool:
        """Whether the file is as rtfed wrote it, or has one of the digests `also`."""
        path, known = self.folder / name, (*self.digests.get(name, ()), *also)
        is_linked = path.is_symlink() or ("/" in name and path.parent.is_symlink())
        return bool(known) and not is_linked and path.is_file() and file_sha256(path) in known

    def require_free(self, name: str, *also: str) -> None:
        """Refuses unless the name is unused, or `is_ours`."""
        path = self.folder / name
        if "/" in name:
            require_plain_folder(path.parent)
        if path.name in (RECORD_FILE, _LOCK_FILE):
            raise InputError(f"{path}: rtfed keeps this name for its record of the folder. Choose another.")
        if not os.path.lexists(path) or self.is_ours(name, *also):
            return
        if path.is_symlink():
            raise InputError(f"{path} is a link, which this would overwrite. {_REMEDY}")
        if name in self.digests:
            raise InputError(f"{path} was changed after rtfed wrote it, and this would overwrite it. {_REMEDY}")
        raise InputError(f"{path} is not known to be rtfed's own, and this would overwrite it. {_REMEDY}")


def require_plain_folder(path: Path) -> None:
    """For a folder whose name rtfed chose. Through a link it would write to a place that nobody asked for."""
    if path.is_symlink() or (path.exists() and not path.is_dir()):
        raise InputError(f"{path} is a link or a file, where rtfed needs a folder of its own. {_REMEDY}")


def replace_files(
    folder: Path, contents: Mapping[str, bytes], *, stale: Iterable[str] = (), expendable: Iterable[bytes] = ()
) -> None:
    """Writes the files in their order, or none if any would replace a user's.

    Those of the `stale` files that are rtfed's own are deleted, as are the figures and methods of a page that is
    replaced. A file that already has its new content, or one of the `expendable` contents, is no loss whoever wrote it.
    """
    new = {name: _digest(content) for name, content in contents.items()}
    no_loss = [*map(_digest, expendable)]
    folder.mkdir(parents=True, exist_ok=True)
    with _alone_in(folder):
        written = Written(folder)
        for name, digest in new.items():
            written.require_free(name, digest, *no_loss)
        if PAGE_FILE in contents:
            stale = {*stale, *written.of_the_page}
        gone = [name for name in stale if name not in new and written.is_ours(name)]
        during = written.digests | {name: (*written.digests.get(name, ()), digest) for name, digest in new.items()}
        _write_record(folder, during)
        for name in gone:
            (folder / name).unlink()
        for name, content in contents.items():
            (folder / name).parent.mkdir(exist_ok=True)
            write_whole(folder / name, content)
        after = {name: (new[name],) if name in new else known for name, known in during.items() if name not in gone}
        if after != during:
            _write_record(folder, after)


@contextmanager
def _alone_in(folder: Path) -> Iterator[None]:
    """Commands that run side by side must not lose each other's entries."""
    with in_turn(folder / _LOCK_FILE, "another rtfed command that writes there"):
        try:
            yield
        finally:
            with suppress(PermissionError):  # On Windows, where the lock deletes its own file.
                (folder / _LOCK_FILE).unlink(missing_ok=True)


def _write_record(folder: Path, digests: Mapping[str, tuple[str, ...]]) -> None:
    write_whole(folder / RECORD_FILE, json.dumps({"format": 1, "files": digests}, sort_keys=True).encode())


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
