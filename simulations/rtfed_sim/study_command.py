"""`rtfed study`, with the one command that needs simulated sites."""

from typing import Annotated

import typer

from rtfed.homes import HomeOption
from rtfed_server.commands.study import ModelOption, StudyArgument, app

__all__ = ["app"]


@app.command()
def check(
    study: StudyArgument,
    sites: Annotated[int | None, typer.Option(min=1, max=256, help="By default those of the study, or 4.")] = None,
    model: ModelOption = None,
    _: HomeOption = None,
) -> None:
    """Rehearse a study on generated patients: its plan, and the noise to expect."""
    from rtfed.studies.registry import load_study
    from rtfed.studies.starting import with_start
    from rtfed_sim.rehearsal import check_lines

    for line in check_lines(*with_start(load_study(study), model), sites):
        print(line, flush=True)
