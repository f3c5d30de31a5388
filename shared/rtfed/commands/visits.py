"""`rtfed visits`: the adaptation table from DICOM."""

from pathlib import Path
from typing import Annotated

import typer


def visits(
    path: Annotated[Path, typer.Argument(help="Holds week-0, week-2, week-4 and week-6, each a DICOM export.")],
    csv: Annotated[Path, typer.Option(metavar="FILE", help="The table to write.")],
    table: Annotated[Path | None, typer.Option(help="Blood markers and outcomes, by patient and week.")] = None,
    tumour: Annotated[str, typer.Option(help="The name of the tumour's structure.")] = "GTV",
    study: Annotated[str, typer.Option(help="The study whose columns are taken from --table.")] = "adaptation",
    settings: Annotated[Path | None, typer.Option(help="The folder of cohort.toml and structures.toml.")] = None,
) -> None:
    """Make the adaptation task's table from each visit's PET and dose. Nothing leaves this computer."""
    from rtfed.studies.registry import load_study
    from rtfed.tasks.adaptation.methods.visits import write_table

    schema = load_study(study).table
    write_table(path, csv, tumour_name=tumour, table=table, schema=schema, settings_folder=settings)
