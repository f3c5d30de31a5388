"""Progress and notes for the person at the terminal. Both go to standard error, as plain text."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from rtfed.terminal import printable

__all__ = ["printable", "progress", "say"]

T = TypeVar("T")

_console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def say(text: str) -> None:
    """Always one line, so the text may quote a file or another party."""
    _console.print(printable(text))


def progress(items: Iterable[T], description: str, total: int) -> Iterator[T]:
    """Yields the items under a progress bar; in a log file, under one line."""
    if not _console.is_terminal:
        say(f"{description} ({total})")
        yield from items
        return
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    with Progress(*columns, console=_console, redirect_stdout=False, redirect_stderr=False) as bar:
        yield from bar.track(items, total=total, description=printable(description))
