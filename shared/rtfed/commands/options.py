"""The arguments and options that several commands share."""

import os
from pathlib import Path
from typing import Annotated

import click
import typer

HomeOption = Annotated[
    Path | None,
    typer.Option("--home", metavar="DIR", help="The state folder. By default RTFED_HOME, else the user's data folder."),
]
ConsolePort = Annotated[
    int, typer.Option("--port", min=0, max=65535, metavar="P", help="On this machine's loopback; 0 takes any free one.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
ProtocolOption = Annotated[
    str | None,
    typer.Option("--protocol", metavar="P", help="A file of clinical goals, or a region's name for its example."),
]
StudyArgument = Annotated[str, typer.Argument(help="A study file, or a task's name for its default study.")]
ModelOption = Annotated[Path | None, typer.Option(metavar="FILE", help="The model to start from, or to evaluate.")]


def home_group(help_text: str) -> typer.Typer:
    def remember(context: typer.Context, home: HomeOption = None) -> None:
        context.obj = home

    return typer.Typer(callback=remember, help=help_text, no_args_is_help=True)


def home_folder(given: Path | None) -> Path:
    """`--home` may stand after the command, or before it, where its group has put it into the context."""
    import platformdirs

    chosen = given or click.get_current_context().obj or os.environ.get("RTFED_HOME")
    return Path(chosen or platformdirs.user_data_path("rtfed", appauthor=False)).absolute()
