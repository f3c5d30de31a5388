"""A long list, a screenful at a time."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from rtfed.console.forms import Form

T = TypeVar("T")

ROWS = 50


@dataclass(frozen=True)
class Paged(Generic[T]):
    rows: Sequence[T]
    number: int
    """Of this page, from 1."""
    pages: int
    found: int
    """The rows of all pages."""
    sought: str


def paged(rows: Sequence[T], query: Form, words: Callable[[T], str]) -> Paged[T]:
    """The query's `page` of those rows whose `words` hold its `find`."""
    if sought := query.text("find"):
        rows = [row for row in rows if sought.casefold() in words(row).casefold()]
    pages = max(math.ceil(len(rows) / ROWS), 1)
    number = min(query.number("page", int, 1, 10**9) or 1, pages)
    return Paged(rows[(number - 1) * ROWS : number * ROWS], number, pages, len(rows), sought)
