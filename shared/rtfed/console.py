"""Progress and notes for the person at the terminal. Both go to standard error, as plain text."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

T = TypeVar("T")

_console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def say(text: str) -> None:
    _console.print(text)


def printable(text: str) -> str:
    """On one line and without control characters, so that text from a file cannot steer the terminal."""
    return "".join(letter if letter.isprintable() else "?" for letter in text)


def progress(items: Iterable[T], description: str, total: int) -> Iterator[T]:
    """Yields the items under a progress bar; in a log file, under one line."""
    if not _console.is_terminal:
        say(f"{description} ({total})")
        yield from items
        return
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    with Progress(*columns, console=_console) as bar:
        yield from bar.track(items, total=total, description=description)
