"""Files for the browser: a report to read, or anything else to save."""

import io
import re
import zipfile
from pathlib import Path
from urllib.parse import quote

from starlette.responses import Response

from rtfed.errors import InputError
from rtfed.files import safe_name

_OF_A_REPORT = "default-src 'none'; img-src data:; style-src 'unsafe-inline'; base-uri 'none'; frame-ancestors 'none'"


def download(name: str, content: bytes) -> Response:
    disposition = f"attachment; filename*=UTF-8''{quote(safe_name(name))}"
    return Response(content, media_type="application/octet-stream", headers={"content-disposition": disposition})


def files_in(folder: Path) -> list[str]:
    """By their paths there, without hidden ones and without links to files elsewhere."""
    root = folder.resolve()
    found = [file.relative_to(root) for file in root.rglob("*") if file.is_file() and file.resolve() == file]
    return sorted(file.as_posix() for file in found if not any(part.startswith(".") for part in file.parts))


def file_from(folder: Path, name: str) -> Response:
    """One of `files_in` it. A page is shown, and can run no script; any other file is saved."""
    if name not in files_in(folder):
        raise InputError(f'There is no file "{name}" here.')
    if (file := folder / name).suffix != ".html":
        return download(file.name, file.read_bytes())
    page = re.sub(rb"<title>[^<]*", b"<title>Report", file.read_bytes(), count=1)  # A browser's history keeps titles.
    return Response(page, media_type="text/html", headers={"content-security-policy": _OF_A_REPORT})


def zipped(folder: Path, name: str) -> Response:
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for file in files_in(folder):
            archive.write(folder / file, file)
    return download(f"{name}.zip", content.getvalue())
