"""Where a party keeps its state."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from rtfed.errors import RtfedError

HomeOption = Annotated[
    Path | None,
    typer.Option("--home", metavar="DIR", help="The state folder. By default RTFED_HOME, else the user's data folder."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def home_group(help_text: str) -> typer.Typer:
    def remember(context: typer.Context, home: HomeOption = None) -> None:
        context.obj = home

    return typer.Typer(callback=remember, help=help_text, no_args_is_help=True)


def home_folder(given: Path | None, context: typer.Context | None = None) -> Path:
    """`--home` may stand after the command, or before it, where its group has put it into the context."""
    import platformdirs

    chosen = given or (context.obj if context else None) or os.environ.get("RTFED_HOME")
    return Path(chosen or platformdirs.user_data_path("rtfed", appauthor=False)).absolute()


@contextmanager
def only_process(lock_file: Path, otherwise: str, *, patience_seconds: float = 0.0) -> Iterator[None]:
    """The system lifts the lock when the process ends, in whatever way. A negative patience has no end."""
    import filelock

    lock_file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    lock = filelock.FileLock(lock_file, mode=0o600)
    try:
        lock.acquire(timeout=patience_seconds)
    except filelock.Timeout:
        raise RtfedError(otherwise) from None
    try:
        yield
    finally:
        lock.release()


def is_held(lock_file: Path) -> bool:
    try:
        with only_process(lock_file, ""):
            return False
    except RtfedError:
        return True
