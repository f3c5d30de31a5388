"""Dataclasses of arrays, which is what features and models are, as safetensors."""

import json
from dataclasses import fields
from typing import Any, TypeVar

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

T = TypeVar("T")


def to_bytes(arrays: Any, note: str) -> bytes:
    tensors = {field.name: np.asarray(getattr(arrays, field.name), order="C") for field in fields(arrays)}
    return save(tensors, metadata={"rtfed": note})


def read_note(content: bytes) -> str:
    """Raises ValueError for anything that `to_bytes` did not write."""
    try:
        return str(json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])["__metadata__"]["rtfed"])
    except (KeyError, TypeError, RecursionError) as error:
        raise ValueError("not written by rtfed") from error


def from_bytes(kind: type[T], content: bytes) -> T:
    """Raises ValueError for anything that `to_bytes` did not write from a `kind`."""
    try:
        return kind(**load(content))
    except (SafetensorError, TypeError, KeyError) as error:
        raise ValueError(str(error)) from error
