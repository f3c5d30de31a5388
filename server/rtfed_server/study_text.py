"""Writes a study file's content as text, keeping the comments and the order that the file had."""

import re
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import date, time
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import AoT

from rtfed.schema.documents import as_toml
from rtfed_server.study_folder import StudyFolder

_DEEPEST_SECTION = 2


def rewritten(text: str, content: Mapping[str, Any]) -> str:
    """The text, changed only where `content` differs. A layout that cannot take the change loses its comments."""
    if (before := tomllib.loads(text)) == content:
        return text
    with suppress(TOMLKitError, ValueError, KeyError, TypeError):
        document = tomlkit.parse(text)
        _change(document, before, content)
        if tomllib.loads(changed := document.as_string()) == content:
            return changed
    return _written(content)


def text_of(folder: StudyFolder) -> str:
    """The file of a study that has been begun. A command keeps only its terms, so then it is written from those."""
    if folder.text_file.exists():
        return folder.text_file.read_text(encoding="utf-8")
    study = folder.terms.study
    return _written({"format": study.format} | study.model_dump(exclude_defaults=True))


def _change(table: Any, before: Mapping[str, Any], after: Mapping[str, Any]) -> None:
    for key in before.keys() - after.keys():
        del table[key]
    for key, new in after.items():
        old = before.get(key)
        if old == new:
            continue
        if isinstance(old, dict) and isinstance(new, dict):
            _change(table[key], old, new)
        elif isinstance(old, list) and isinstance(table[key], AoT) and _are_tables(new):
            _change_sections(table[key], old, new)
        else:
            table[key] = tomlkit.value(_inline(new))


def _are_tables(value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, dict) for item in value)


def _change_sections(sections: AoT, before: list[Any], after: list[Any]) -> None:
    """Of a list whose items each have a section, as `[[settings.models]]`."""
    del sections[len(after) :]
    for index, item in enumerate(after):
        if index >= len(before):
            sections.append(tomlkit.table())
        _change(sections[index], before[index] if index < len(before) else {}, item)


def _written(content: Mapping[str, Any]) -> str:
    return "\n".join(_lines(content, ())) + "\n"


def _lines(table: Mapping[str, Any], section: tuple[str, ...]) -> Iterator[str]:
    """TOML has no null. Leaving a key out says the same."""
    inner = {key: item for key, item in table.items() if isinstance(item, dict) and len(section) < _DEEPEST_SECTION}
    if section:
        yield f"\n[{'.'.join(map(_key, section))}]"
    yield from (
        f"{_key(key)} = {_inline(item)}" for key, item in table.items() if key not in inner and item is not None
    )
    for key, item in inner.items():
        yield from _lines(item, (*section, key))


def _key(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else as_toml(key)


def _inline(value: object) -> str:
    """Unlike `as_toml`, it rounds no number, and writes dates."""
    if isinstance(value, dict):
        pairs = ", ".join(f"{_key(key)} = {_inline(item)}" for key, item in value.items() if item is not None)
        return f"{{ {pairs} }}" if pairs else "{}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_inline, value))}]"
    if isinstance(value, date | time):
        return value.isoformat()
    return repr(value) if isinstance(value, float) else as_toml(value)
