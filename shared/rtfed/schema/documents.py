"""TOML files that people edit, checked against a pydantic model."""

import json
import re
import tomllib
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import ErrorDetails

from rtfed.errors import InputError

MAX_DOCUMENT_BYTES = 1 << 20
_MOST_FAULTS = 30
_LONG_KEY = re.compile(r"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){32}""")
"""The time and memory to parse a dotted key grow with the square of its parts."""

D = TypeVar("D", bound=BaseModel)


class Document(BaseModel):
    """Immutable, and with no keys but its own."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)

    def narrowed(self, kind: type[D], **more: object) -> D:
        """Those of its fields that `kind` has. `more` gives the rest."""
        return kind(**{name: value for name, value in self if name in kind.model_fields}, **more)


Place = tuple[str | int, ...]
"""The keys and indices that lead to a value."""


class Invalid(InputError):
    """A document's faults, also one by one, so that a form can show each beside its field."""

    def __init__(self, message: str, faults: Mapping[Place, str]) -> None:
        super().__init__(message)
        self.faults = faults

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker process hands its error to its parent."""
        return type(self), (*self.args, self.faults)


def read_toml(path: Path) -> dict[str, Any]:
    return parse_toml(toml_text(path), str(path))


def toml_text(path: Path) -> str:
    if path.stat().st_size > MAX_DOCUMENT_BYTES:
        raise InputError(f"{path}: larger than {MAX_DOCUMENT_BYTES >> 20} MB, so it is not a settings file.")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text. Save it with the encoding UTF-8.") from None


def parse_toml(text: str, where: str) -> dict[str, Any]:
    if _LONG_KEY.search(text):
        raise InputError(f"{where}: a key has more than 32 parts, so it is not a settings file.")
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{where}: not valid TOML: {error}.") from None


def as_toml(value: object) -> str:
    """A text, a number, or a list or table of them, as one line of TOML. A text stays a text whatever is in it."""
    if isinstance(value, Mapping):
        return "{ " + ", ".join(f"{as_toml(key)} = {as_toml(item)}" for key, item in value.items()) + " }"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(as_toml, value))}]"
    if isinstance(value, float):
        return f"{value:.15g}"
    letters = json.dumps(value, ensure_ascii=False)
    return "".join(
        x if x.isprintable() else "\ufffd" if "\ud800" <= x <= "\udfff" else f"\\U{ord(x):08x}" for x in letters
    )


def validated(kind: type[D], content: Mapping[str, Any], where: str) -> D:
    """The content as a `kind`, or one message that lists what is wrong at `where`."""
    _refuse_later(kind, content, where)
    try:
        return kind.model_validate(content)
    except ValidationError as error:
        faults = error.errors()
        # A misspelt key also shows as a missing one; the spelling is the cause.
        faults = [fault for fault in faults if fault["type"] == "extra_forbidden"] or faults
        message = f"{where}: " + " ".join(_describe(fault, kind) for fault in faults[:5])
        first = faults[:_MOST_FAULTS]
        # A list also counts as too short when its only item is wrong.
        holders = {fault["loc"][:end] for fault in first for end in range(len(fault["loc"]))}
        causes = [fault for fault in first if fault["type"] != "too_short" or fault["loc"] not in holders]
        raise Invalid(message, {fault["loc"]: _beside(fault, kind) for fault in causes}) from None


def _refuse_later(kind: type[BaseModel], content: Mapping[str, Any], where: str) -> None:
    """Before all else, since the keys of a later format would look like slips."""
    for key in kind.model_fields.keys() & {"format", "version"}:
        known, found = kind.model_fields[key].default, content.get(key)
        if isinstance(known, int) and isinstance(found, int) and found > known:
            raise InputError(f"{where} is for a later rtfed ({key} {found}). Upgrade rtfed.")


def _beside(fault: ErrorDetails, kind: type[BaseModel]) -> str:
    """For a reader who sees the key and its value."""
    if fault["type"] == "extra_forbidden":
        return _describe(fault, kind)
    if fault["type"] == "missing":
        return "something is missing here."
    if fault["type"] == "string_pattern_mismatch":
        return "it has a space or another character that is not allowed here, or is too long."
    if fault["type"] in ("float_type", "float_parsing"):
        return f'"{fault["input"]!s:.40}" is not a number. Write it without a unit, with a point before any decimals.'
    if fault["type"] in ("int_type", "int_parsing", "int_from_float"):
        return f'"{fault["input"]!s:.40}" is not a whole number.'
    if fault["type"] in ("too_short", "too_long"):
        return f"too {'few' if fault['type'] == 'too_short' else 'many'} values are given."
    return f"{_reason(fault)}."


def _reason(fault: ErrorDetails) -> str:
    return fault["msg"].removeprefix("Value error, ").replace("Input should", "it should").rstrip(".")


def _describe(fault: ErrorDetails, kind: type[BaseModel]) -> str:
    key = ".".join(map(str, fault["loc"]))
    if fault["type"] == "extra_forbidden":
        schema = kind.model_json_schema()
        known = [name for part in (schema, *schema.get("$defs", {}).values()) for name in part.get("properties", ())]
        spelt = str(fault["loc"][-1])
        close = get_close_matches(spelt.lower(), known, n=1)
        if spelt in known:
            return f'"{key}" is in the wrong section.'
        return f'unknown key "{key}".' + (f' Did you mean "{close[0]}"?' if close else "")
    if fault["type"] == "missing":
        return f'"{key}" is missing.'
    reason = _reason(fault)
    if isinstance(fault["input"], dict):
        return f"{key}: {reason}." if key else f"{reason}."
    return f"{key} is {fault['input']!r:.80}; {reason}."
