"""A study file as fields. Those of a task come from its settings' own schema, so a new task needs nothing here."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any
from urllib.parse import quote

from pydantic import BaseModel

from rtfed.schema.documents import Place
from rtfed.schema.study import Study
from rtfed.studies.registry import load_task
from rtfed_server.spelling import Shape

NONE = "none"
"""Stands for an empty list where the default is not empty, since an empty field means the default."""
COLUMNS: Place = ("table", "columns")
_OWN_KEYS = ("title", "purpose", "responsible", "ethics_reference", "recipients", "cohort", "privacy", "epsilon")
_OF_A_TRAINING = ("held_out", "stop_if_hopeless")
_NOT_TYPED = ("table", "noisy", "region", "protocol")
"""Settings that follow from the study, or that are taken whole from a file of their own."""
_HONEST_SITES = Shape({"anyOf": [{"type": "integer"}, {"type": "string"}]}, {})


def name_of(place: Place) -> str:
    """Of its field: the keys with dots between them, in plain ASCII."""
    return ".".join(quote(str(key), safe="", errors="replace").replace(".", "%2E") for key in place)


@dataclass(frozen=True)
class Entry:
    place: Place
    shape: Shape
    value: Any
    """None if the file leaves it at its default."""
    default: Any

    @cached_property
    def name(self) -> str:
        return name_of(self.place)

    @cached_property
    def is_editable(self) -> bool:
        """Otherwise only the file's text can change it."""
        return self.shape.kind not in ("group", "groups", "other") and self.shape.can_hold(self.value)

    @property
    def takes_none(self) -> bool:
        may_be_empty = not self.shape.schema.get("minItems")
        return may_be_empty and isinstance(self.default, list | tuple) and bool(self.default)

    @cached_property
    def text(self) -> str:
        if self.value == [] and self.takes_none:
            return NONE
        is_fixed_default = self.value is None and len(self.place) == 1  # The study's own depend on nothing.
        return self.shape.shown(self.default if is_fixed_default else self.value).strip()

    def read(self, text: str) -> Any:
        """None for the default."""
        return None if not text else [] if self.takes_none and text.lower() == NONE else self.shape.read(text)


@dataclass(frozen=True)
class Group:
    place: Place
    shape: Shape
    is_given: bool
    """Whether the file has it."""
    default: Any = None
    entries: Sequence[Entry] = ()
    groups: Sequence["Group"] = ()
    """Of a list, its items."""

    @cached_property
    def name(self) -> str:
        return name_of(self.place)

    def __getitem__(self, key: str) -> "Entry | Group":
        parts: tuple[Entry | Group, ...] = (*self.entries, *self.groups)
        return {part.place[-1]: part for part in parts}[key]

    def __contains__(self, key: str) -> bool:
        return any(part.place[-1] == key for parts in (self.entries, self.groups) for part in parts)

    def all_groups(self) -> Iterator["Group"]:
        yield self
        for group in self.groups:
            yield from group.all_groups()

    def all_entries(self) -> Iterator[Entry]:
        return (entry for group in self.all_groups() for entry in group.entries)


def study_form(content: Mapping[str, Any], defaults: Mapping[str, Any]) -> Group:
    """For a file's content that names an installed task, whatever else is wrong with it.

    `defaults` are those of the task's settings. An evaluation has its model's settings and columns, so it shows none.
    """
    study, task = _shape_of(Study), load_task(content["task"])
    kind: type[BaseModel] = type(task.defaults(private=True))
    settings, is_evaluation = _shape_of(kind), content.get("evaluate_only") is True
    keys = [*_OWN_KEYS]
    if not is_evaluation:
        keys += [*_OF_A_TRAINING, "start_is_public"] if "start_from" in content else _OF_A_TRAINING
    entries = [Entry((key,), study.parts[key], content.get(key), Study.model_fields[key].default) for key in keys]
    entries.append(Entry(("honest_sites",), _HONEST_SITES, content.get("honest_sites"), 1))
    groups = []
    table, given = study.parts["table"], content.get("table")
    has_columns = "table" in settings.parts and not is_evaluation
    if isinstance(given, dict | None):
        hidden = ["columns"] if has_columns else [key for key in table.parts if key != "course"]
        groups.append(_group(("table",), table, given, None, hidden))
        if has_columns and isinstance(columns := (given or {}).get("columns", {}), dict):
            shape = table.parts["columns"]
            each = [_group((*COLUMNS, name), shape.item, one, None) for name, one in columns.items() if _is_table(one)]
            groups.append(Group(COLUMNS, shape, bool(columns), groups=each))
    if not is_evaluation and isinstance(given := content.get("settings"), dict | None):
        simulated = [key for key in task.demo_settings if key not in (given or {})]
        groups.append(_group(("settings",), settings, given, defaults, [*_NOT_TYPED, *simulated]))
    return Group((), study, True, entries=entries, groups=groups)


@cache
def _shape_of(kind: type[BaseModel]) -> Shape:
    schema = kind.model_json_schema()
    return Shape(schema, schema.get("$defs", {}))


def _is_table(value: object) -> bool:
    return isinstance(value, dict)


def _group(place: Place, shape: Shape, given: Any, defaults: Any, hidden: Sequence[str] = ()) -> Group:
    entries, groups = [], []
    for key, part in shape.parts.items():
        if key in hidden:
            continue
        value, inner = (given or {}).get(key), (*place, key)
        default = defaults.get(key) if isinstance(defaults, dict) else part.given.get("default")
        if part.kind == "group" and isinstance(value, dict | None):
            groups.append(_group(inner, part, value, default))
        elif part.kind == "groups" and isinstance(value, list | None) and all(map(_is_table, value or ())):
            items = [_group((*inner, index), part.item, item, None) for index, item in enumerate(value or ())]
            groups.append(Group(inner, part, value is not None, default, groups=items))
        else:
            entries.append(Entry(inner, part, value, default))
    return Group(place, shape, given is not None, defaults, entries, groups)
