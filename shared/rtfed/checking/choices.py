"""A person's choices, entered into `cohort.toml` and `structures.toml`. Their comments and other keys stay."""

import codecs
import contextlib
import copy
import os
import stat
import tomllib
from collections.abc import Callable, MutableMapping, Sequence
from dataclasses import dataclass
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
    with contextlib.suppress(TOMLKitError, ValueError):
        document = tomlkit.parse(text if text.endswith("\n") else f"{text}\n")
        for choice in choices:
            _enter(wanted, choice)
            _enter(document, choice)
        if _filled(tomllib.loads(text := tomlkit.dumps(document))) == _filled(wanted):
            mark = codecs.BOM_UTF8 if before.startswith(codecs.BOM_UTF8) else b""
            content = mark + (text.replace("\n", "\r\n") if b"\r\n" in before else text).encode()
            if len(content) <= MAX_DOCUMENT_BYTES:
                return content
    raise InputError(f"{file} cannot take this without harm to its other lines, and is unchanged. Edit it by hand.")


def _filled(table: dict[str, Any]) -> dict[str, Any]:
    """Without empty tables, which mean nothing."""
    inner = {key: _filled(value) if isinstance(value, dict) else value for key, value in table.items()}
    return {key: value for key, value in inner.items() if value != {}}


def _enter(document: _Table, choice: Choice) -> None:
    key, said = choice.key, choice.said
    match key:
        case ("columns", name, "header"):
            _put(document, key, None if said is NOT_RECORDED else said)
            _put(document, ("columns", name, "absent"), True if said is NOT_RECORDED else None)
        case ("columns", name, "codes", code):
            _put(document, key, None if said is NOT_RECORDED else said)
            listed = [*(_find(document, ("columns", name, "missing")) or ())]
            others = [one for one in listed if code_key(str(one)) != code_key(code)]
            if (missing := [*others, code] if said is NOT_RECORDED else others) != listed:
                _put(document, ("columns", name, "missing"), missing or None)
        case ("plans", "patients", _, setting):
            if (own := _find(document, key[:3])) is not None and not isinstance(own, MutableMapping):
                if setting == "use":  # The short form, which has nothing else.
                    _put(document, key[:3], said)
                    return
                _put(document, key[:3], None)
                _put(document, (*key[:3], "use"), own)
            _put(document, key, said)
        case _:
            _put(document, key, said)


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


def _put(document: _Table, key: Key, value: Any) -> None:
    table = _find(document, key[:-1]) if key[1:] else document
    if not isinstance(table, MutableMapping):
        if value is not None:
            _put(document, key[:-1], {key[-1]: value})
    elif value is None:
        for name in _spellings(table, key):
            del table[name]
    else:
        for name in _spellings(table, key) or key[-1:]:
            table[name] = copy.deepcopy(value)
