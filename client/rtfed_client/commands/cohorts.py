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
    from rtfed.readers.tables.telling import id_columns
    from rtfed.schema.patient_ids import canonical_id
    from rtfed.terminal import printable
    from rtfed_client.cohorts import AddedCohort, added_cohorts, changing_cohorts

    folder = _before_a_change(home_folder(home, context))
    if not path.exists():
        raise InputError(f"{path} does not exist. Give a folder of patients, or a table.")
    earlier = added_cohorts(folder).get(cohort)
    added = AddedCohort(
        path=path.absolute(),
        settings_folder=settings.absolute() if settings else None,
        most_patients=most_patients or (earlier.most_patients if earlier else None),
    ).settled()
    count = len(set(map(canonical_id, added.patient_ids())))
    if count > added.cap:
        raise InputError(
            f"{path} has {count:,} patients, which is past the cap of {added.cap:,}. The coordinator can tell the cap, "
            f"so add it again with a round number, such as: --most-patients {_round_above(count)}"
        )
    with changing_cohorts(folder) as cohorts:
        cohorts[cohort] = added

    before = f", in place of {earlier.path}" if earlier and earlier.path != added.path else ""
    print(printable(f'The cohort "{cohort}" is {added.path}{before}.'))
    print(f"Layout: {added.layout or 'settled at its first use'}. Patients: {count:,} now, and at most {added.cap:,}.")
    print(added.reading())
    if earlier and earlier.table and added.table and (old := id_columns(earlier.table)) != id_columns(added.table):
        print(printable(f'The ID column was "{old[0]}". Budgets and exclusions hold only for IDs that stay the same.'))
    print("See who is usable with: rtfed check PATH --study TASK")


def _before_a_change(folder: Path) -> Path:
    """An upgraded ledger finds its patients by the cohorts as they were."""
    from rtfed_client.erasure import tidy
    from rtfed_client.home import SiteHome

    if (home := SiteHome(folder)).has_joined:
        tidy(home)
    return folder


def _round_above(count: int) -> int:
    return next(bound for zeros in range(2, 9) for step in (1, 2, 5) if (bound := int(step * 10**zeros)) > count)


def cohorts(
    context: typer.Context,
    remove: Annotated[str | None, typer.Option(metavar="COHORT", help="Forget this name; the files stay.")] = None,
    json: JsonOption = False,
    home: HomeOption = None,
) -> None:
    """List the cohorts that have been added, with their caps and ID columns."""
    from rtfed.listing import print_listing
    from rtfed.readers.tables.telling import id_columns
    from rtfed_client.cohorts import added_cohorts, changing_cohorts, stored_cohort

    folder = home_folder(home, context)
    if remove is not None:
        stored_cohort(_before_a_change(folder), remove)
        with changing_cohorts(folder) as kept:
            kept.pop(remove, None)
    rows = [
        {
            "id": name,
            "path": str(one.path),
            "layout": one.layout,
            "cap": one.cap if one.layout else None,
            "id_column": " or ".join(id_columns(one.table)) if one.table else None,
        }
        for name, one in added_cohorts(folder).items()
    ]
    print_listing(rows, as_json=json, empty="No cohorts yet. Add one with: rtfed client add COHORT PATH")
