"""`rtfed study check`, the one command of `rtfed study` that needs simulated sites."""

from typing import Annotated

import typer

from rtfed.commands.options import HomeOption, ModelOption, StudyArgument


def check(
    study: StudyArgument,
    sites: Annotated[int | None, typer.Option(min=1, max=256, help="By default those of the study, or 4.")] = None,
    model: ModelOption = None,
    _: HomeOption = None,
) -> None:
    """Rehearse a study on generated patients: its plan, and the noise to expect."""
    from rtfed_server.opening import real_study
    from rtfed_sim.rehearsal import check_lines

    for line in check_lines(*real_study(study, model), sites):
        print(line, flush=True)
