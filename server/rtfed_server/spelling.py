"""How a study's values are typed into fields, by their JSON schema.

What cannot be read stays a text. So a draft keeps it, and the study's own check names the fault.
"""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from typing import Any, Literal

_WHOLE = re.compile(r"[+-]?[0-9]{1,18}")
_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?", re.IGNORECASE)
_BETWEEN_NUMBERS = re.compile(r"\s*;\s*|,\s+|\s+")
"""Not a bare comma, since 1,5 could be one number or two."""
_BETWEEN_BOUNDS = re.compile(r"(?<=[0-9])\s*(?:to|\.\.|\N{EN DASH}|-(?=[0-9])(?<!\s-)|-\s)\s*")
_YES_NO = {"yes": True, "no": False}

Kind = Literal["one", "numbers", "texts", "rows", "pairs", "group", "groups", "other"]


@dataclass(frozen=True)
class Shape:
    """A part of a JSON schema, with the definitions that it refers to."""

    given: Mapping[str, Any]
    definitions: Mapping[str, Any]

    @cached_property
    def ways(self) -> list[Mapping[str, Any]]:
        """The schemas that a value may meet, other than null."""
        ways = [way for way in self.given.get("anyOf", [self.given]) if way.get("type") != "null"]
        return [self.definitions[way["$ref"].rpartition("/")[2]] if "$ref" in way else way for way in ways]

    @cached_property
    def schema(self) -> Mapping[str, Any]:
        """Of several ways, the last."""
        return self.ways[-1] if self.ways else {}

    @cached_property
    def types(self) -> set[str]:
        return {way.get("format") or way.get("type", "") for way in self.ways}

    @cached_property
    def parts(self) -> dict[str, "Shape"]:
        return {key: Shape(part, self.definitions) for key, part in self.schema.get("properties", {}).items()}

    @cached_property
    def item(self) -> "Shape":
        """Of a list, or of a table whose keys are the user's."""
        schema = self.schema
        found = (schema.get("items"), *schema.get("prefixItems", ()), *schema.get("patternProperties", {}).values())
        known = (part for part in (*found, schema.get("additionalProperties")) if isinstance(part, dict))
        return Shape(next(known, {}), self.definitions)

    @cached_property
    def kind(self) -> Kind:
        if self.types <= {"boolean", "integer", "number", "string", "date"}:
            return "one"
        if self.parts:
            return "group"
        if "object" in self.types:
            return "pairs" if self.item.kind in ("one", "numbers", "texts") else "other"
        if "array" not in self.types:
            return "other"
        if self.item.kind == "one":
            return "texts" if "string" in self.item.types else "numbers"
        lists: dict[Kind, Kind] = {"group": "groups", "numbers": "rows", "texts": "rows"}
        return lists.get(self.item.kind, "other")

    @cached_property
    def choices(self) -> list[str]:
        """Empty unless there are only a few values."""
        if self.types == {"boolean"}:
            return list(_YES_NO)
        return [str(choice) for choice in self.schema.get("enum", ())] if len(self.ways) == 1 else []

    @property
    def is_range(self) -> bool:
        return self.kind == "numbers" and len(self.schema.get("prefixItems", ())) == 2

    def shown(self, value: object, between: str = "\n") -> str:
        if isinstance(value, list | tuple):
            if self.kind == "numbers":
                are_bounds = self.is_range and len(value) == 2 and not any(isinstance(item, str) for item in value)
                between = " to " if are_bounds else ", "
            return between.join(self.item.shown(item, ", ") for item in value)
        if isinstance(value, dict):
            return between.join(f"{key} = {self.item.shown(item, ', ')}" for key, item in value.items())
        if isinstance(value, bool):
            return "yes" if value else "no"
        return "" if value is None else repr(value).removesuffix(".0") if isinstance(value, float) else str(value)

    def read(self, text: str, between: str = "\n") -> Any:
        text = text.strip()
        if self.kind == "one":
            return self._one(text)
        if self.kind == "numbers":
            words = _BETWEEN_NUMBERS.split(_BETWEEN_BOUNDS.sub(" ", text) if self.is_range else text.rstrip(",;"))
            numbers = [self.item.read(word) for word in words if word]
            return numbers[0] if len(numbers) == 1 and len(self.ways) > 1 else numbers
        lines = [line for line in text.split(between) if line.strip()]
        if self.kind == "pairs":
            pairs = (line.rpartition("=") if "=" in line else (line, "", "") for line in lines)
            return {key.strip(): self.item.read(item, ",") for key, _, item in pairs}
        return [self.item.read(line, ",") for line in lines]

    def can_hold(self, value: object) -> bool:
        """Whether a field shows this value so that it would be read as the same."""
        if self.kind == "one":
            return not isinstance(value, list | dict)
        return value is None or _spelt(self.read(self.shown(value))) == _spelt(value)

    def _one(self, text: str) -> object:
        if "boolean" in self.types and text in _YES_NO:
            return _YES_NO[text]
        number = text.replace("\N{MINUS SIGN}", "-")
        if self.types & {"integer", "number"} and _WHOLE.fullmatch(number):
            return int(number)
        if "number" in self.types and _NUMBER.fullmatch(number) and math.isfinite(float(number)):
            return float(number)
        if "date" in self.types:
            with suppress(ValueError):
                return date.fromisoformat(text)
        return text


def _spelt(value: object) -> object:
    """People write a level or a code with quotation marks or without."""
    if isinstance(value, list | tuple):
        return list(map(_spelt, value))
    if isinstance(value, dict):
        return {key: _spelt(item) for key, item in value.items()}
    return Shape({}, {}).shown(value).strip()
