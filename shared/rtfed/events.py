"""Notes and progress for the person who started the work. They go to a sink: the terminal, unless one is chosen."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import TYPE_CHECKING, Protocol, TypeVar

from rtfed.terminal import printable

if TYPE_CHECKING:
    from rich.console import Console

T = TypeVar("T")


class Sink(Protocol):
    """Its texts are `printable`. They may name patients, so a site's sink must not pass them out of the site."""

    def note(self, text: str) -> None: ...

    def progress(self, items: Iterable[T], description: str, total: int) -> Iterator[T]:
        """Yields all the items, and shows how many of `total` are done."""


class Terminal:
    """Plain text on standard error. Progress is a bar; in a log file, one line."""

    def note(self, text: str) -> None:
        _console().print(text)

    def progress(self, items: Iterable[T], description: str, total: int) -> Iterator[T]:
        if not _console().is_terminal:
            self.note(f"{description} ({total})")
            yield from items
            return
        from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

        label = TextColumn("{task.description}", markup=False)
        columns = label, BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
        with Progress(*columns, console=_console(), redirect_stdout=False, redirect_stderr=False) as bar:
            yield from bar.track(items, total=total, description=description)


@cache
def _console() -> "Console":
    from rich.console import Console

    return Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


TERMINAL: Sink = Terminal()
_sink = ContextVar("sink", default=TERMINAL)


@contextmanager
def reporting_to(sink: Sink) -> Iterator[None]:
    """Chooses the sink of this thread. A thread that it starts shares it if run by `contextvars.copy_context()`."""
    token = _sink.set(sink)
    try:
        yield
    finally:
        _sink.reset(token)


def say(text: str) -> None:
    """Always one line, so the text may quote a file or another party."""
    _sink.get().note(printable(text))


def progress(items: Iterable[T], description: str, total: int) -> Iterator[T]:
    """Yields the items, and tells the sink how many of `total` are done."""
    return _sink.get().progress(items, printable(description), total)
