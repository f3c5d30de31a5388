"""`rtfed predict`."""

from pathlib import Path
from typing import Annotated

import typer

from rtfed.commands.options import HomeOption, ProtocolOption
from rtfed_client.commands import site

TargetOption = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME=GY", help='A target and its prescription, such as "PTV high=70". May be repeated.'),
]
SettingsOption = Annotated[Path | None, typer.Option(help="The folder of cohort.toml and structures.toml.")]


def predict(
    model: Annotated[str, typer.Argument(help="A model file such as model.rtfed, or the name of a signed-off model.")],
    path: Annotated[Path, typer.Argument(help="One patient, a folder of patients, or a table.")],
    out: Annotated[Path, typer.Option(help="The folder to write into.")],
    target: TargetOption = None,
    cohort: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="One of this site's cohorts, for its structure names and similar cases."),
    ] = None,
    protocol: ProtocolOption = None,
    export: Annotated[
        list[str] | None,
        typer.Option(metavar="eclipse,raystation", help="Also write the objectives for these planning systems."),
    ] = None,
    trade_off: Annotated[
        str | None,
        typer.Option(metavar="N:CHOICE", help="Base the objectives on a trade-off of the page, such as 2:more."),
    ] = None,
    settings: SettingsOption = None,
    home: HomeOption = None,
) -> None:
    """Apply a model to new patients, on this machine."""
    from rtfed.exporters.request import TradeOff, formats_named
    from rtfed_client.prescriptions import prescriptions_gy

    targets_gy, formats = prescriptions_gy(target or ()), formats_named(export or ())
    page = site(home).predict(
        model,
        path,
        out,
        targets_gy=targets_gy,
        cohort=cohort,
        settings=settings,
        formats=formats,
        protocol=protocol,
        trade_off=TradeOff.named(trade_off) if trade_off else None,
    )
    print(page)
