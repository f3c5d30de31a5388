"""Dataclasses of arrays, which is what features and models are, as safetensors.

A field may itself be such a dataclass. Its arrays are then named with a dot, as in `backbone.weights`.
"""

import json
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any, TypeVar, get_type_hints

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load, save

T = TypeVar("T")

Arrays = Mapping[str, NDArray[np.generic]]


def arrays_of(record: Any) -> Arrays:
    """All the arrays in a dataclass, by the names that they are stored under."""
    arrays: dict[str, NDArray[np.generic]] = {}
    for field in fields(record):
        value = getattr(record, field.name)
        if is_dataclass(value):
            arrays |= {f"{field.name}.{name}": array for name, array in arrays_of(value).items()}
        else:
            arrays[field.name] = np.asarray(value, order="C")
    return arrays


def to_bytes(record: object, note: str) -> bytes:
    return save(dict(arrays_of(record)), metadata={"rtfed": note})


def read_note(content: bytes) -> str:
    """Raises ValueError for anything that `to_bytes` did not write."""
    try:
        return str(json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])["__metadata__"]["rtfed"])
    except (KeyError, TypeError, RecursionError) as error:
        raise ValueError("not written by rtfed") from error


def read_arrays(content: bytes) -> Arrays:
    """Raises ValueError for anything but safetensors."""
    try:
        return load(content)
    except (SafetensorError, TypeError, KeyError) as error:
        raise ValueError(str(error)) from error


def from_arrays(kind: type[T], arrays: Arrays) -> T:
    """The inverse of `arrays_of`. Raises ValueError if the names are not those of a `kind`."""
    values: dict[str, object] = {}
    nested: dict[str, dict[str, NDArray[np.generic]]] = defaultdict(dict)
    for name, array in arrays.items():
        field, dot, rest = name.partition(".")
        if dot:
            nested[field][rest] = array
        else:
            values[name] = array
    for field, inner in nested.items():
        inner_kind = get_type_hints(kind).get(field)
        if not (isinstance(inner_kind, type) and is_dataclass(inner_kind)) or field in values:
            raise ValueError(f"{kind.__name__} has no dataclass named {field!r}")
        values[field] = from_arrays(inner_kind, inner)
    try:
        return kind(**values)
    except (TypeError, KeyError) as error:
        raise ValueError(str(error)) from error


def from_bytes(kind: type[T], content: bytes) -> T:
    """Raises ValueError for anything that `to_bytes` did not write from a `kind`."""
    return from_arrays(kind, read_arrays(content))
