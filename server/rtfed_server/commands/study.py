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
    from rtfed_server.study_folder import StudyFolder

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
    from rtfed.studies.registry import load_study
    from rtfed.studies.starting import with_start
    from rtfed_server.running import open_study, run_study

    loaded, start = with_start(load_study(study), model)
    with closing(open_study(opened, loaded, out, to_run=True)) as journal:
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
    """End a study for good. The sites get back the budget that it has not used, and its model if it has one."""
    opened = open_home(context, home)
    from rtfed.homes import is_held
    from rtfed.listing import SHORT_ID

    folder = _chosen(opened, study)
    if folder.ending == "finished":
        raise InputError("That study has finished.")
    folder.ask_to_stop()  # At once: what follows takes seconds to load.
    from rtfed_server.journal import Journal
    from rtfed_server.making import write_made
    from rtfed_server.running import stop_study

    stop_study(opened, folder)
    print(f"Study {folder.id[:SHORT_ID]} is stopped.")
    if folder.is_made:
        print("Its training was complete, so the server hands each site the results, whenever it connects.")
        print(f"To write them again: rtfed study results {folder.id[:SHORT_ID]} --out DIR")
        if not is_held(folder.lock_file):
            with closing(Journal(folder.path)) as journal:
                print(f"Report: {write_made(folder, journal.out)[1]}")


@app.command()
def results(
    context: typer.Context,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write into.")],
    study: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="Its first letters, if there are several.")
    ] = None,
    home: HomeOption = None,
) -> None:
    """Write a study's results again. The sites are asked nothing."""
    opened = open_home(context, home)
    from rtfed_server.making import write_made
    from rtfed_server.opening import claim_for
    from rtfed_server.stopping import salvage

    folder = _chosen(opened, study, only_open=False)
    if folder.ending:
        salvage(folder)
    if not folder.is_made:
        raise InputError("That study has no results. See: rtfed study status")
    claim_for(folder, out)
    print(f"Report: {write_made(folder, out)[1]}")


@app.command()
def checkpoint(
    context: typer.Context,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The model file to write.")],
    study: _Id = None,
    home: HomeOption = None,
) -> None:
    """Write the model as far as a study has come, for a new study to start from."""
    opened = open_home(context, home)
    from rtfed.studies.starting import file_sha256
    from rtfed_server.journal import Journal
    from rtfed_server.stopping import write_checkpoint

    with closing(Journal(_chosen(opened, study).path)) as journal:
        write_checkpoint(journal, out)
    print(f'To start from {out}, a study needs: start_from = "{file_sha256(out)}"')


def _chosen(home: "ServerHome", start: str | None, *, only_open: bool = True) -> "StudyFolder":
    from rtfed.listing import one_study
    from rtfed_server.journal import study_folder, study_ids

    studies, ids = home.studies_folder, study_ids(home.studies_folder)
    if start is not None:
        return study_folder(studies, one_study(start, ids, "rtfed study status"))
    found = [study_folder(studies, one) for one in ids]
    if only_open and len(found) > 1:
        found = [one for one in found if one.ending not in ("finished", "stopped")]
    if len(found) != 1:
        which = "are open" if only_open else "are known here"
        raise InputError(f"{len(found) or 'No'} studies {which}. Name one by its ID; see: rtfed study status")
    return found[0]
