"""`rtfed plan`."""

from pathlib import Path
from typing import Annotated

import typer

from rtfed.commands.options import HomeOption, ProtocolOption
from rtfed_client.commands import site
from rtfed_client.commands.predict import SettingsOption, TargetOption


def plan(
    path: Annotated[Path, typer.Argument(help="One patient, or a folder of patients.")],
    out: Annotated[Path, typer.Option(help="The folder to write into.")],
    model: Annotated[
        str | None,
        typer.Option(
            "--model", metavar="MODEL", help="A kbp, dose, fluence or planner-bot model: its file or signed-off name."
        ),
    ] = None,
    protocol: ProtocolOption = None,
    region: Annotated[
        str | None, typer.Option(metavar="R", help="A body region's name or file, for its beams and organs.")
    ] = None,
    target: TargetOption = None,
    cohort: Annotated[
        str | None, typer.Option(metavar="NAME", help="One of this site's cohorts, for its structure names.")
    ] = None,
    settings: SettingsOption = None,
    home: HomeOption = None,
) -> None:
    """Make a research plan from a protocol and a prediction. Not for treatment."""
    from rtfed_client.prescriptions import prescriptions_gy

    page = site(home).plan(
        path,
        out,
        model=model,
        protocol=protocol,
        region=region,
        targets_gy=prescriptions_gy(target or ()),
        cohort=cohort,
        settings=settings,
    )
    print(page)
