"""Zip files, read where they lie. Nothing is unpacked to disk, and no file stays open between two reads."""

import io
import os
import re
import zipfile
import zlib
from functools import lru_cache
from pathlib import Path
from typing import IO, TYPE_CHECKING, Self

from rtfed.schema.patient import Unusable

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

MAX_MEMBERS = 60_000
MAX_DIRECTORY_BYTES = 12 << 20
MAX_MEMBER_BYTES = 1 << 30
MAX_UNPACKED_BYTES = 64 << 30
MAX_RATIO = 200
"""Unpacked over packed size, for a zip that unpacks to more than `MAX_HELD_BYTES`."""
MAX_HELD_BYTES = 256 << 20
"""Of a zip inside a zip, which is held in memory."""
BROKEN = zipfile.BadZipFile, zlib.error
_DOCUMENTS = (".xlsx", ".xlsm", ".xlsb", ".ods", ".docx", ".odt", ".pptx", ".npz", ".pt", ".whl", ".jar")
_OTHER_ARCHIVES = (".7z", ".rar", ".tar", ".tgz", ".gz", ".bz2", ".xz", ".zst")
_NO_FILE = re.compile(r"(^|/)(\._[^/]*)?$")
"""A folder, or what macOS keeps beside a file."""
_ENTRY = b"PK\1\2"
_NO_EXPORTS = (".nii.gz", ".csv.gz")
CHUNK_BYTES = 1 << 20


class _PastLimit(Unusable):
    """It stops the reading of every zip around it too."""


class Member(str):
    """A file in a zip. As text it is its path, as if the zip were a folder."""

    archive: str
    position: int
    size: int
    checksum: int

    @classmethod
    def of(cls, archive: str, position: int, entry: zipfile.ZipInfo) -> Self:
        parts = [part for part in re.split(r"[/\\:]", entry.filename) if part not in ("", ".", "..")]
        member = cls(os.sep.join([archive, *parts]))  # noqa: PTH118 - several times as fast as Path
        member.archive, member.position, member.size, member.checksum = archive, position, entry.file_size, entry.CRC
        return member


def is_archive(path: str, start: bytes) -> bool:
    """By its name or, on disk, by its first bytes. Documents that are zips inside hold no patient's images."""
    name = path.lower()
    if name.endswith(_DOCUMENTS + _NO_EXPORTS):
        return False
    return name.endswith((".zip", *_OTHER_ARCHIVES)) or (start.startswith(b"PK\3\4") and not isinstance(path, Member))


def members(path: str) -> list[Member]:
    """The files in a zip and in the zips that it holds. One of those that cannot be read is listed as a file.

    Raises `Unusable` if all of them together are past a limit, which their directories tell.
    """
    packed = path.size if isinstance(path, Member) else Path(path).stat().st_size
    outer, inner = _entries(path), {}
    count, size = len(outer), sum(entry.file_size for entry in outer)
    _check_limits(path, count, size, packed)
    listed = _as_members(path, outer)
    for member in (member for member in listed if member.lower().endswith(".zip")):
        try:
            inner[member.position] = entries = _entries(member)
        except _PastLimit:
            raise
        except (Unusable, *BROKEN):
            continue
        count, size = count + len(entries), size + sum(entry.file_size for entry in entries)
        _check_limits(path, count, size, packed)
    parts = (_as_members(one, inner[one.position]) if one.position in inner else [one] for one in listed)
    return [member for part in parts for member in part]


def _as_members(path: str, entries: list[zipfile.ZipInfo]) -> list[Member]:
    wanted = ((position, entry) for position, entry in enumerate(entries) if not _NO_FILE.search(entry.filename))
    return sorted(Member.of(path, position, entry) for position, entry in wanted)


def _entries(path: str) -> list[zipfile.ZipInfo]:
    if path.lower().endswith(_OTHER_ARCHIVES):
        raise Unusable(f"{path} is an archive, but not a zip. If it holds patients, unpack it.")
    if isinstance(path, Member) and (isinstance(path.archive, Member) or path.size > MAX_HELD_BYTES):
        raise Unusable(
            f"{path} is past the limit for zips in zips: one deep, and {MAX_HELD_BYTES >> 20} MB. Unpack it."
        )
    entries = _opened(path, state(path)).infolist()
    if any(entry.file_size > MAX_MEMBER_BYTES for entry in entries):
        raise _PastLimit(
            f"{path} unpacks past the limit of {MAX_MEMBER_BYTES >> 20} MB for one file, so it is not read."
        )
    if any(entry.flag_bits & 1 for entry in entries):
        raise Unusable(f"{path} has a password. Unpack it.")
    if any(entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for entry in entries):
        raise Unusable(f"{path} is packed by another method than deflate. Unpack it.")
    return entries


def _check_limits(path: str, count: int, size: int, packed: int) -> None:
    limits = {
        f"{MAX_MEMBERS:,} files": count > MAX_MEMBERS,
        f"{MAX_UNPACKED_BYTES >> 30} GB": size > MAX_UNPACKED_BYTES,
        f"{MAX_RATIO} times its own size": size > max(MAX_RATIO * packed, MAX_HELD_BYTES),
    }
    if passed := [limit for limit, is_passed in limits.items() if is_passed]:
        raise _PastLimit(f"{path} unpacks past the limit of {passed[0]}, so it is not read.")


def state(path: str) -> str:
    """Changes when the file, or the zip that holds it, is written."""
    if isinstance(path, Member):
        return f"{state(path.archive)} {path.position}"
    status = Path(path).stat()
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def stream(member: Member) -> IO[bytes]:
    """Unpacks as far as it is read. Seeking backwards is slow."""
    archive = _opened(member.archive, state(member.archive))
    entries = archive.infolist()[member.position : member.position + 1]
    if [(entry.file_size, entry.CRC) for entry in entries] != [(member.size, member.checksum)]:
        raise Unusable(f"{member.archive} was changed while it was read. Try again.")
    return archive.open(entries[0])


def unpacked(member: Member) -> io.BytesIO:
    """All of it, checked against its checksum."""
    content = io.BytesIO()
    with stream(member) as file:
        while chunk := file.read(CHUNK_BYTES):
            content.write(chunk)
    content.seek(0)
    return content


class InSteps(io.RawIOBase):
    """The start of a file in a zip, kept as it is unpacked, since pydicom often steps back."""

    def __init__(self, member: Member) -> None:
        self._source, self._kept, self._place = stream(member), bytearray(), 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        self._place = offset + (self._place if whence == os.SEEK_CUR else 0)
        return self._place

    def readinto(self, buffer: "WriteableBuffer", /) -> int:
        view = memoryview(buffer)
        while (lacking := self._place + len(view) - len(self._kept)) > 0:
            if not (chunk := self._source.read(min(lacking, CHUNK_BYTES))):
                break
            self._kept += chunk
        content = self._kept[self._place : self._place + len(view)]
        view[: len(content)] = content
        self._place += len(content)
        return len(content)


@lru_cache(maxsize=2)
def _opened(path: str, _state: str) -> zipfile.ZipFile:
    return zipfile.ZipFile(_Packed(path))


class _Packed(io.RawIOBase):
    """A zip's bytes. `zipfile` takes its whole directory in one read, so a bound on reads is a bound on that."""

    def __init__(self, path: str) -> None:
        self._path, self._place = path, 0
        self._held = unpacked(path).getvalue() if isinstance(path, Member) else None
        self._size = Path(path).stat().st_size if self._held is None else len(self._held)

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        place = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._place, os.SEEK_END: self._size}[whence]
        if place < 0:
            raise OSError("before the start of the file")
        self._place = place
        return place

    def read(self, size: int = -1, /) -> bytes:
        left = max(self._size - self._place, 0)
        size = left if size < 0 else min(size, left)
        if size > MAX_DIRECTORY_BYTES:
            raise _PastLimit(f"{self._path}: its list of files is past the limit of {MAX_DIRECTORY_BYTES >> 20} MB.")
        if self._held is None:
            with Path(self._path).open("rb", buffering=0) as file:
                file.seek(self._place)
                content = file.read(size)
        else:
            content = self._held[self._place : self._place + size]
        if content.startswith(_ENTRY):  # Counting them takes far less time than parsing them.
            _check_limits(self._path, content.count(_ENTRY), 0, 0)
        self._place += len(content)
        return content
