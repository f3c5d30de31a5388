"""The changes that a form makes to a study file's content. Whatever they do not name stays as it is."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rtfed.errors import InputError
from rtfed.schema.documents import Place
from rtfed_server.spelling import Shape
from rtfed_server.study_form import COLUMNS, Group

Content = dict[str, Any]


def take_typed(content: Content, form: Group, typed: Mapping[str, str]) -> None:
    """`typed` is by the fields' names. A field that reads as it was shown changes nothing."""
    for entry in form.all_entries():
        if entry.name in typed and entry.is_editable:
            text = typed[entry.name].replace("\r\n", "\n").strip()
            is_quoted_number = isinstance(entry.value, str) and entry.shape.types <= {"integer", "number"}
            if text != entry.text or is_quoted_number:
                _put(content, entry.place, entry.read(text))


def take_sites(content: Content, sites: Sequence[str]) -> None:
    if set(sites) != set(named_sites(content)):
        content["sites"] = list(sites)


def named_sites(content: Content) -> list[str]:
    named = content.get("sites")
    return list(map(str, named)) if isinstance(named, list) else []


def add_item(content: Content, form: Group, name: str) -> None:
    """To the list of that name. One that the file leaves at its default is first written out, to be changed."""
    group = _named(form, name)
    if group.shape.kind != "groups":
        raise InputError("Nothing can be added there.")
    if group.is_given:
        _holder(content, group.place)[group.place[-1]].append({})
    else:
        _put(content, group.place, [_unlike_defaults(item, group.shape.item) for item in group.default or [{}]])


def add_column(content: Content, form: Group, name: str) -> None:
    if name in _named(form, ".".join(map(str, COLUMNS))):
        raise InputError(f'The study has a column "{name}" already.')
    _put(content, (*COLUMNS, name), {"type": "yes-no"})


def remove(content: Content, form: Group, names: Iterable[str]) -> None:
    """Columns, or items of a list. A list that loses its last item is at its default again."""
    for place in sorted((_named(form, name).place for name in set(names)), key=_last_first):
        if place[:-1] != COLUMNS and not (place and isinstance(place[-1], int)):
            raise InputError("Only a column, or an item of a list, can be removed.")
        holder = _holder(content, place)
        del holder[place[-1]]
        if not holder:
            _put(content, place[:-1], None)


def _last_first(place: Place) -> tuple[int, int]:
    return -len(place), -place[-1] if place and isinstance(place[-1], int) else 0


def _named(form: Group, name: str) -> Group:
    for group in form.all_groups():
        if group.name == name:
            return group
    raise InputError("The study has no such part.")


def _holder(content: Content, place: Place) -> Any:
    holder: Any = content
    for key in place[:-1]:
        holder = holder[key] if isinstance(key, int) else holder.setdefault(key, {})
    return holder


def _put(content: Content, place: Place, value: object) -> None:
    """None takes the key away, and with it an inner table that is left empty, since that would ask for its defaults."""
    holder = _holder(content, place)
    if value is not None:
        holder[place[-1]] = value
        return
    holder.pop(place[-1], None)
    if not holder and len(place) > 2 and isinstance(place[-2], str) and place[:-2] != COLUMNS:
        _put(content, place[:-1], None)


def _unlike_defaults(value: Any, shape: Shape) -> Any:
    """As a file would give it."""
    if isinstance(value, list | tuple):
        return [_unlike_defaults(item, shape.item) for item in value]
    if not (isinstance(value, dict) and shape.parts):
        return value
    given = {key: _unlike_defaults(item, shape.parts[key]) for key, item in value.items() if item is not None}
    return {key: item for key, item in given.items() if item not in ({}, shape.parts[key].given.get("default"))}
