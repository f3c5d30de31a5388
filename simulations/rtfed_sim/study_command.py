"""`rtfed study check`, the one command of `rtfed study` that needs simulated sites."""

import textwrap
from typing import Annotated

import typer

from rtfed.commands.options import HomeOption, JsonOption, ModelOption, StudyArgument
from rtfed.errors import InputError
from rtfed.listing import print_listing
from rtfed_sim.options import MOST_SITES


def check(
    study: StudyArgument,
    patients: Annotated[
        str | None, typer.Option(metavar="12,40,90", help="Each site's patients: forecast, in place of the rehearsal.")
    ] = None,
    events: Annotated[
        float | None, typer.Option(min=0.001, max=0.999, help="For the forecast: the share who have the event.")
    ] = None,
    best: Annotated[
        float | None, typer.Option(help="For the forecast: the score that unlimited patients would give.")
    ] = None,
    sites: Annotated[
        int | None, typer.Option(min=1, max=MOST_SITES, help="By default those of the study, or 4.")
    ] = None,
    model: ModelOption = None,
    json: JsonOption = False,
    _: HomeOption = None,
) -> None:
    """Rehearse a study on generated patients, or forecast whether it will answer at the sites' sizes."""
    from rtfed.studies.forecast import Assumed, forecast, site_sizes
    from rtfed.studies.forecast_words import forecast_lines
    from rtfed_server.opening import real_study
    from rtfed_server.outlook import plan_lines
    from rtfed_sim.rehearsal import check_lines

    loaded, start = real_study(study, model)
    if patients is None:
        if json or events is not None or best is not None:
            raise InputError("--json, --events and --best belong to a forecast. Give the sites' sizes with --patients.")
        for line in check_lines(loaded, start, sites):
            print(line, flush=True)
        return
    sizes = site_sizes(patients, sites or len(loaded.sites))
    plan, forecasts = list(plan_lines(loaded, len(sizes))), forecast(loaded, sizes, Assumed(events, best))
    if json:
        print_listing(forecasts, as_json=True, empty="")
        return
    print(*plan, f"\nForecast for {sum(sizes):,} patients at {len(sizes)} sites", sep="\n")
    for line in forecast_lines(loaded, forecasts, len(sizes)):
        print(textwrap.fill(line, 110))
