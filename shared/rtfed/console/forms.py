"""What a person has typed, chosen or attached. A mistake names its field, so that it is shown beside it."""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

from starlette.datastructures import ImmutableMultiDict, UploadFile

from rtfed.errors import InputError, RtfedError, as_mistake
from rtfed.files import safe_name

N = TypeVar("N", int, float)


class FieldErrors(InputError):
    def __init__(self, by_field: Mapping[str, str]) -> None:
        super().__init__(" ".join(by_field.values()))
        self.by_field = {name: str(InputError(message)) for name, message in by_field.items()}


@contextmanager
def beside(name: str) -> Iterator[None]:
    """An error in the block is that field's."""
    try:
        yield
    except FieldErrors:
        raise
    except (RtfedError, OSError) as error:
        raise FieldErrors({name: str(as_mistake(error) if isinstance(error, OSError) else error)}) from None


@contextmanager
def by_name(files: list[Path]) -> Iterator[None]:
    """A message names a file as its owner knows it, without the folder of its passing copy."""

    def plain(message: str) -> str:
        for file in files:
            message = message.replace(f"{file.parent}{os.sep}", "")
        return message

    try:
        yield
    except FieldErrors as errors:
        raise FieldErrors({name: plain(fault) for name, fault in errors.by_field.items()}) from None
    except InputError as error:
        raise InputError(plain(str(error))) from None


class Form:
    """The fields of a form, or of an address's query."""

    def __init__(self, fields: ImmutableMultiDict[str, Any]) -> None:
        self._fields = fields

    def __contains__(self, name: str) -> bool:
        """Whether a box is ticked."""
        return name in self._fields

    def pairs(self) -> list[tuple[str, str]]:
        """All but the files."""
        return [(name, value) for name, value in self._fields.multi_items() if isinstance(value, str)]

    def texts(self, name: str) -> list[str]:
        """Of the boxes that are ticked under one name, exactly as they were sent."""
        return [value for value in self._fields.getlist(name) if isinstance(value, str)]

    def text(self, name: str) -> str:
        """Empty if there is none."""
        return "".join(self.texts(name)[-1:]).strip()

    def required(self, name: str) -> str:
        if not (text := self.text(name)):
            raise FieldErrors({name: "Fill this in."})
        return text

    def number(self, name: str, kind: type[N], least: float, most: float) -> N | None:
        if not (text := self.text(name)):
            return None
        try:
            value = kind(text)
        except ValueError:
            pass
        else:
            if least <= value <= most:
                return value
        expected = "a whole number" if kind is int else "a number, with a point before any decimals,"
        raise FieldErrors({name: f'"{text:.40}" is not {expected} from {least:.10g} to {most:.10g}.'})

    def path(self, name: str) -> Path:
        """On the console's machine. Windows puts quotes round a path that it copies."""
        text = self.required(name).strip('"')
        if "\0" in text or not (path := Path(os.path.expanduser(text))).is_absolute():  # noqa: PTH111 (it never raises)
            raise FieldErrors({name: f"Give the whole path, such as {Path.home() / 'exports'}."})
        return path

    @contextmanager
    def attached(self, name: str) -> Iterator[Path | None]:
        """A copy of the chosen file, under its own name, which lasts as long as the block."""
        upload = self._fields.get(name)
        if not isinstance(upload, UploadFile) or not upload.filename:
            yield None
            return
        given = PureWindowsPath(upload.filename)
        with TemporaryDirectory(prefix="rtfed-") as folder:
            path = Path(folder, f"{safe_name(given.stem)}.{safe_name(given.suffix[1:] or 'file')}")
            with path.open("wb") as copy:
                shutil.copyfileobj(upload.file, copy)
            with by_name([path]):
                yield path
