"""The commands of `rtfed client` that are about cohorts."""

from pathlib import Path
from typing import Annotated

import typer

from rtfed.commands.options import HomeOption, JsonOption
from rtfed.listing import print_listing
from rtfed.terminal import printable
from rtfed_client.commands import site


def add(
    context: typer.Context,
    cohort: Annotated[str, typer.Argument(help="The name by which studies ask for these patients.")],
    path: Annotated[Path, typer.Argument(help="A folder of patients, or a clinical table.")],
    settings: Annotated[Path | None, typer.Option(help="The folder of cohort.toml and structures.toml.")] = None,
    most_patients: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=1_000_000,
            metavar="N",
            help="A round number that the cohort will not outgrow; replies are timed for it. "
            "By default 200, or 2,000 for a table alone.",
        ),
    ] = None,
    home: HomeOption = None,
) -> None:
    """Give a folder or a table a name, and settle how it is read. Nothing is used for a study until you approve it."""
    addition = site(context, home).add_cohort(cohort, path, settings=settings, most_patients=most_patients)
    added, count = addition.cohort, addition.patients
    before = f", in place of {addition.former_path}" if addition.former_path else ""
    print(printable(f'The cohort "{cohort}" is {added.path}{before}.'))
    print(f"Layout: {added.layout or 'settled at its first use'}. Patients: {count:,} now, and at most {added.cap:,}.")
    print(addition.reading)
    if (column := addition.former_id_column) is not None:
        print(printable(f'The ID column was "{column}". Budgets and exclusions hold only for IDs that stay the same.'))
    print("See who is usable with: rtfed check PATH --study TASK")


def cohorts(
    context: typer.Context,
    remove: Annotated[str | None, typer.Option(metavar="COHORT", help="Forget this name; the files stay.")] = None,
    json: JsonOption = False,
    home: HomeOption = None,
) -> None:
    """List the cohorts that have been added, with their caps and ID columns."""
    service = site(context, home)
    if remove is not None:
        service.remove_cohort(remove)
    print_listing(service.cohorts(), as_json=json, empty="No cohorts yet. Add one with: rtfed client add COHORT PATH")
