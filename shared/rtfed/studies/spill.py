"""Keeps a cohort's large arrays on disk, so that memory does not grow with the number of patients."""

import math
import mmap
import tempfile
import weakref
from collections.abc import Callable
from dataclasses import fields
from functools import cache, partial
from pathlib import Path
from typing import IO, Any, TypeVar

import numpy as np
from numpy.typing import NDArray

F = TypeVar("F")

IN_MEMORY_BYTES = 256 << 20
"""The first patients, up to this size, stay in memory whole."""
_SMALL_BYTES = 16 << 10


class Spill:
    """One nameless file, which goes when the last of its patients does. Clearing the cache cannot take it away."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._room = IN_MEMORY_BYTES
        self._file: IO[bytes] | None = None
        self._latest: tuple[int, NDArray[Any]] | None = None

    def keep(self, features: F) -> F:
        """The features, or their like whose large arrays are read-only and mapped from disk while they are in use."""
        kind: Any = type(features)
        values = {field.name: getattr(features, field.name) for field in fields(kind)}
        large = {
            name: value
            for name, value in values.items()
            # A field with a default is an attribute of the class, which would hide the array on disk.
            if isinstance(value, np.ndarray) and value.nbytes > _SMALL_BYTES and not hasattr(kind, name)
        }
        self._room -= sum(array.nbytes for array in large.values())
        if self._room >= 0 or not large:
            return features
        spilled: F = object.__new__(_spilled_kind(kind))
        vars(spilled).update({name: value for name, value in values.items() if name not in large})
        vars(spilled)["_on_disk"] = {name: self._write(array) for name, array in large.items()}
        return spilled

    def _write(self, array: NDArray[Any]) -> Callable[[], NDArray[Any]]:
        """Returns what maps it again, which also keeps the file open."""
        if self._file is None:
            self._file = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        self._file.write(bytes(-self._file.tell() % mmap.ALLOCATIONGRANULARITY))
        offset = self._file.tell()
        self._file.write(array.tobytes())
        self._file.flush()
        return partial(self._mapped, self._file.fileno(), offset, array.shape, array.dtype)

    def _mapped(self, descriptor: int, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
        """The latest array stays mapped: a release looks at it several times, and each new map faults in every page."""
        latest = self._latest
        if latest is None or latest[0] != offset:
            view = mmap.mmap(descriptor, math.prod(shape) * dtype.itemsize, access=mmap.ACCESS_READ, offset=offset)
            latest = self._latest = offset, np.frombuffer(view, dtype)
        return latest[1].reshape(shape)


@cache
def _spilled_kind(kind: type) -> type:
    def missing(features: Any, name: str) -> NDArray[Any]:
        mapped: Callable[[], NDArray[Any]] | None = vars(features).get("_on_disk", {}).get(name)
        if mapped is None:
            raise AttributeError(f"{kind.__name__} has no attribute {name!r}")
        return mapped()

    return type(kind.__name__, (kind,), {"__getattr__": missing})
