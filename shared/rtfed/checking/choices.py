"""A person's choices, entered into `cohort.toml` and `structures.toml`. Their comments and other keys stay."""

import codecs
import contextlib
import copy
import os
import stat
import tomllib
from collections.abc import Callable, MutableMapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from rtfed.errors import InputError
from rtfed.files import write_whole
from rtfed.schema.cohort_settings import (
    MAPPING_FILE,
    SETTINGS_FILE,
    CohortSettings,
    content_of,
    name_key,
    settings_from,
)
from rtfed.schema.columns import code_key
from rtfed.schema.documents import MAX_DOCUMENT_BYTES

Key = tuple[str, ...]
Said = str | float | bool | Sequence[str] | None
_Table = MutableMapping[str, Any]
_Written = Callable[[Any], Any]
"""A value as it goes into a document."""

NOT_RECORDED = False
"""As a column's header, that the site does not record it. As a code's meaning, that the value is missing."""
_FILES = dict.fromkeys(("names", "patients"), MAPPING_FILE) | dict.fromkeys(
    ("table", "columns", "plans"), SETTINGS_FILE
)


@dataclass(frozen=True)
class Choice:
    key: Key
    """Such as ("names", "Speicheldr li"), or ("columns", "sex", "codes", "2")."""
    said: Said
    """None removes the entry."""


class ReadOnly(InputError):
    """The settings cannot be written where they are."""


def settings_with(folder: Path, choices: Sequence[Choice]) -> CohortSettings:
    """As they would be. Nothing is written."""
    contents = {name: content_of(folder / name) for name in (SETTINGS_FILE, MAPPING_FILE)}
    settings_from(contents[SETTINGS_FILE], contents[MAPPING_FILE], folder)
    for choice in choices:
        _enter(contents[_file_of(choice)], choice)
    return settings_from(contents[SETTINGS_FILE], contents[MAPPING_FILE], folder)


def save_choices(folder: Path, choices: Sequence[Choice]) -> None:
    """Into the files as they are now. Nothing is written unless all the choices are sound."""
    settings_with(folder, choices)
    contents = {}
    for name in dict.fromkeys(map(_file_of, choices)):
        file = (folder / name).resolve()  # Several cohorts may share one through links.
        if not all(_may_write(place) for place in (file.parent, file) if place.exists()):
            raise ReadOnly(f"{file} cannot be written.")
        contents[file] = _edited(file, [choice for choice in choices if _file_of(choice) == name])
    for file, content in contents.items():
        mode = stat.S_IMODE(file.stat().st_mode) if file.exists() else 0o666
        try:
            write_whole(file, content, mode=mode)
        except PermissionError:  # Windows does not tell beforehand.
            raise ReadOnly(f"{file} cannot be written.") from None
        if mode != 0o666:
            with contextlib.suppress(OSError):  # The umask may have taken the group's rights. A share has no modes.
                file.chmod(mode)


def _may_write(place: Path) -> bool:
    """What is marked read-only is so for an administrator too."""
    return os.access(place, os.W_OK) and bool(place.stat().st_mode & 0o222)


def _file_of(choice: Choice) -> str:
    if len(choice.key) < 2 or choice.key[0] not in _FILES:
        raise InputError(f"{'.'.join(choice.key)} is none of a cohort's settings.")
    return _FILES[choice.key[0]]


def _edited(file: Path, choices: Sequence[Choice]) -> bytes:
    """It is read back by the commands' own parser, so a form of TOML that the editor mistakes changes nothing."""
    before = file.read_bytes() if file.exists() else b"version = 1\n"
    text = before.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    wanted = tomllib.loads(text)
    for choice in choices:
        _enter(wanted, choice)
    for written in (copy.deepcopy, _on_one_line):  # The editor misplaces a table of its own below a dotted key.
        with contextlib.suppress(TOMLKitError, ValueError):
            document = tomlkit.parse(text if text.endswith("\n") else f"{text}\n")
            for choice in choices:
                _enter(document, choice, written)
            if _filled(tomllib.loads(after := tomlkit.dumps(document))) == _filled(wanted):
                mark = codecs.BOM_UTF8 if before.startswith(codecs.BOM_UTF8) else b""
                content = mark + (after.replace("\n", "\r\n") if b"\r\n" in before else after).encode()
                if len(content) <= MAX_DOCUMENT_BYTES:
                    return content
    raise InputError(f"{file} cannot take this without harm to its other lines, and is unchanged. Edit it by hand.")


def _on_one_line(value: Any) -> Any:
    if not isinstance(value, dict):
        return copy.deepcopy(value)
    table = tomlkit.inline_table()
    table.update({key: _on_one_line(inner) for key, inner in value.items()})
    return table


def _filled(table: dict[str, Any]) -> dict[str, Any]:
    """Without empty tables, which mean nothing."""
    inner = {key: _filled(value) if isinstance(value, dict) else value for key, value in table.items()}
    return {key: value for key, value in inner.items() if value != {}}


def _enter(document: _Table, choice: Choice, written: _Written = copy.deepcopy) -> None:
    key, said, put = choice.key, choice.said, partial(_put, document, written)
    match key:
        case ("columns", name, "header"):
            put(key, None if said is NOT_RECORDED else said)
            put(("columns", name, "absent"), True if said is NOT_RECORDED else None)
        case ("columns", name, "codes", code):
            put(key, None if said is NOT_RECORDED else said)
            listed = [*(_find(document, ("columns", name, "missing")) or ())]
            others = [one for one in listed if code_key(str(one)) != code_key(code)]
            if (missing := [*others, code] if said is NOT_RECORDED else others) != listed:
                put(("columns", name, "missing"), missing or None)
        case ("plans", "patients", _, setting):
            if (own := _find(document, key[:3])) is not None and not isinstance(own, MutableMapping):
                if setting == "use":  # The short form, which has nothing else.
                    put(key[:3], said)
                    return
                put(key[:3], None)
                put((*key[:3], "use"), own)
            put(key, said)
        case _:
            put(key, said)


def _spellings(table: _Table, key: Key) -> list[str]:
    """The table's own, of the key's last part. They are those that the readers take for the same."""
    same: Callable[[str], str]
    match key:
        case ("names", _) | ("patients", _, _):
            same = name_key
        case ("columns", _):
            same = str.casefold
        case ("columns", _, "codes", _):
            same = code_key
        case _:
            same = str
    return sorted((name for name in table if same(name) == same(key[-1])), key=lambda name: name != key[-1])


def _find(document: _Table, key: Key) -> Any:
    table = _find(document, key[:-1]) if key[1:] else document
    return next((table[name] for name in _spellings(table, key)), None) if isinstance(table, MutableMapping) else None


def _put(document: _Table, written: _Written, key: Key, value: Any) -> None:
    table = _find(document, key[:-1]) if key[1:] else document
    if not isinstance(table, MutableMapping):
        if value is not None:
            _put(document, written, key[:-1], {key[-1]: value})
    elif value is None:
        for name in _spellings(table, key):
            del table[name]
    else:
        for name in _spellings(table, key) or key[-1:]:
            table[name] = written(value)
