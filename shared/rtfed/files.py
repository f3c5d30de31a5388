"""Writing files so that a crash leaves the old content or the new, and names that are safe as paths."""

import errno
import hashlib
import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_RESERVED_ON_WINDOWS = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)


def write_whole(path: Path, content: bytes, *, mode: int = 0o666) -> None:
    with drafted(path) as draft, open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


@contextmanager
def drafted(path: Path) -> Iterator[Path]:
    """A free name beside `path`. The file that the block makes there takes its place, unless the block fails."""
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    sync_folder(path.parent)


def sync_folder(folder: Path) -> None:
    """Until its folder is on the disk, a power cut can undo a file's new name. Windows has no way to ask for this."""
    if os.name != "posix":
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # Nor have some network drives.
            raise
    finally:
        os.close(descriptor)


def private_folder(path: Path) -> Path:
    """Makes the folder, readable by its owner only."""
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.chmod(0o700)
    return path


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def safe_name(text: str) -> str:
    """The text itself if every system takes it as one file name; else a likeness with a hash to keep it apart."""
    name = re.sub(r"[^\w.-]|^[.-]|\.$", "_", text)[:60]
    if name == text and name and not _RESERVED_ON_WINDOWS.fullmatch(name):
        return name
    return f"{name.replace('.', '_')}-{hashlib.sha256(text.encode(errors='replace')).hexdigest()[:8]}"
