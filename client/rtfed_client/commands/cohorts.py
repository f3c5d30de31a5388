"""The commands of `rtfed client` that are about cohorts."""

from pathlib import Path
from typing import Annotated

import typer

from rtfed.errors import InputError
from rtfed.homes import HomeOption, JsonOption, home_folder


def add(
    context: typer.Context,
    cohort: Annotated[str, typer.Argument(help="The name by which studies ask for these patients.")],
    path: Annotated[Path, typer.Argument(help="A folder of patients, or a clinical table.")],
    settings: Annotated[Path | None, typer.Option(help="The folder of cohort.toml and structures.toml.")] = None,
    home: HomeOption = None,
) -> None:
    """Give a folder or a table a name. Nothing is read for a study until you approve it."""
    from rtfed_client.cohorts import AddedCohort, added_cohorts, save_cohorts

    folder = home_folder(home, context)
    if not path.exists():
        raise InputError(f"{path} does not exist. Give a folder of patients, or a table.")
    added = AddedCohort(path=path.absolute(), settings_folder=settings.absolute() if settings else None)
    added.settings()
    cohorts = added_cohorts(folder)
    save_cohorts(folder, cohorts | {cohort: added})
    before = f", in place of {cohorts[cohort].path}" if cohorts.get(cohort, added).path != added.path else ""
    print(f'The cohort "{cohort}" is {added.path}{before}. See who is usable with: rtfed check PATH --study TASK')


def cohorts(
    context: typer.Context,
    remove: Annotated[str | None, typer.Option(metavar="COHORT", help="Forget this name; the files stay.")] = None,
    json: JsonOption = False,
    home: HomeOption = None,
) -> None:
    """List the cohorts that have been added."""
    from rtfed.listing import print_listing
    from rtfed_client.cohorts import added_cohort, added_cohorts, save_cohorts

    folder = home_folder(home, context)
    if remove is not None:
        added_cohort(folder, remove)
        save_cohorts(folder, {name: one for name, one in added_cohorts(folder).items() if name != remove})
    rows = [{"id": name, "path": str(one.path)} for name, one in added_cohorts(folder).items()]
    print_listing(rows, as_json=json, empty="No cohorts yet. Add one with: rtfed client add COHORT PATH")
