"""`rtfed study`. The simulation package adds `check`."""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rtfed.errors import InputError
from rtfed.homes import HomeOption, JsonOption, home_group
from rtfed_server.commands.server import open_home

if TYPE_CHECKING:
    from rtfed_server.home import ServerHome
    from rtfed_server.journal import Journal

app = home_group("Write, rehearse and run a study across sites.")

StudyArgument = Annotated[str, typer.Argument(help="A study file, or a task's name for its default study.")]
ModelOption = Annotated[Path | None, typer.Option(metavar="FILE", help="The model to start from, or to evaluate.")]
_Id = Annotated[str | None, typer.Argument(metavar="[ID]", help="Its first letters. By default, the only open study.")]


@app.command()
def new(
    task: str,
    table: Annotated[Path | None, typer.Option("--from", metavar="TABLE", help="Draft the columns from it.")] = None,
    outcome: Annotated[list[str] | None, typer.Option(metavar="COLUMN", help="The event; again for its time.")] = None,
    model: ModelOption = None,
    evaluate_only: Annotated[bool, typer.Option("--evaluate-only", help="Validate the model; train nothing.")] = False,
) -> None:
    """Print a commented study file."""
    from rtfed_server.drafting import draft_study

    typer.echo(draft_study(task, table, outcome or [], model, evaluate_only).encode(), nl=False)


@app.command()
def run(
    context: typer.Context,
    study: StudyArgument,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write into.")],
    model: ModelOption = None,
    home: HomeOption = None,
) -> None:
    """Wait for the sites' approval, and train. Run it again to resume."""
    opened = open_home(context, home)
    from rtfed.federation.starting import with_start
    from rtfed.federation.studies import load_study
    from rtfed_server.running import open_study, run_study

    loaded, start = with_start(load_study(study), model)
    with closing(open_study(opened, loaded, out)) as journal:
        print(f"Report: {run_study(opened, journal, start)}")


@app.command()
def status(context: typer.Context, json: JsonOption = False, home: HomeOption = None) -> None:
    """Show each study's round, each site's state, and who is being waited for."""
    from rtfed.listing import print_listing
    from rtfed_server.status import study_lines, study_rows

    rows = study_rows(open_home(context, home))
    if json or not rows:
        print_listing(rows, as_json=json, empty="No studies yet. Begin one with: rtfed study run STUDY --out DIR")
    else:
        print("\n\n".join("\n".join(study_lines(row)) for row in rows))


@app.command()
def stop(context: typer.Context, study: _Id = None, home: HomeOption = None) -> None:
    """End a study for good. The sites get back the budget that it has not used."""
    opened = open_home(context, home)
    from rtfed.listing import SHORT_ID
    from rtfed_server.running import stop_study

    with closing(_chosen(opened, study)) as journal:
        if journal.stage == "finished":
            raise InputError("That study has finished.")
        stop_study(opened, journal)
        print(f"Study {journal.terms.id[:SHORT_ID]} is stopped.")


@app.command()
def checkpoint(
    context: typer.Context,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The model file to write.")],
    study: _Id = None,
    home: HomeOption = None,
) -> None:
    """Write the model as far as a study has come, for a new study to start from."""
    opened = open_home(context, home)
    from rtfed.federation.starting import file_sha256
    from rtfed_server.running import write_checkpoint

    with closing(_chosen(opened, study)) as journal:
        write_checkpoint(journal, out)
    print(f'To start from {out}, a study needs: start_from = "{file_sha256(out)}"')


def _chosen(home: "ServerHome", start: str | None) -> "Journal":
    from rtfed.listing import one_study
    from rtfed_server.journal import Journal, each_journal, study_ids

    if start is not None:
        return Journal(home.studies_folder / one_study(start, study_ids(home.studies_folder), "rtfed study status"))
    found = [one.folder for one in each_journal(home.studies_folder) if one.stage not in ("finished", "stopped")]
    if len(found) != 1:
        raise InputError(f"{len(found) or 'No'} studies are open. Name one by its ID; see: rtfed study status")
    return Journal(found[0])
