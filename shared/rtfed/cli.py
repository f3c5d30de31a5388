"""The `rtfed` command, assembled from the `rtfed.commands` entry points.

An entry point is a function or a `typer.Typer` group. Its module is imported for every `--help`,
so it imports anything heavy inside its functions.
"""

import io
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import entry_points, version
from typing import Annotated, Any

import click
import typer

from rtfed.errors import RtfedError, as_mistake
from rtfed.terminal import plain_output, printable, printable_lines


class _Root(typer.core.TyperGroup):
    """Click's messages quote arguments as they are, and a shell's `*` makes arguments of the names of files."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with _plain_mistakes():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with _plain_mistakes():
            return super().invoke(ctx)


@contextmanager
def _plain_mistakes() -> Iterator[None]:
    try:
        yield
    except click.ClickException as error:
        if not isinstance(error, click.exceptions.NoArgsIsHelpError):
            error.message = printable(error.message)  # type: ignore[misc]
        raise


def _print_traceback(_: object, error: BaseException, __: object) -> None:
    print(printable_lines("".join(traceback.format_exception(error))), end="", file=sys.stderr)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"rtfed {version('rtfed')}")
        raise typer.Exit


def _root(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Hospitals train radiotherapy models together, and no patient record leaves a hospital."""


def build_app() -> typer.Typer:
    app = typer.Typer(
        cls=_Root,
        callback=_root,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,  # They would print local variables, and with them patient data.
    )
    for point in entry_points(group="rtfed.commands"):
        command = point.load()
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=point.name)
        else:
            app.command(point.name)(command)
    return app


def main(arguments: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Redirected on Windows, it lacks most of Unicode.
    sys.excepthook = _print_traceback
    try:
        with plain_output():
            typer.main.get_command(build_app())(arguments, prog_name="rtfed")
    except (RtfedError, OSError) as error:
        fault = as_mistake(error) if isinstance(error, OSError) else error
        print(f"Error: {fault}", file=sys.stderr)
        sys.exit(fault.exit_status)
