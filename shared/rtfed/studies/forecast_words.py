"""A forecast in plain language, for the coordinator who writes a study and the admin who approves it."""

import math
from collections.abc import Iterator, Sequence

from rtfed.schema.scores import Z95
from rtfed.schema.study import Study
from rtfed.studies.forecast import Forecast, Trust, trust_of
from rtfed.studies.registry import load_task, settings_of

_NAMES = {Trust.OWN_NOISE: "own noise", Trust.SHARED_NOISE: "shared noise", Trust.EXACT: "exact sums"}
_SETTINGS = {
    Trust.OWN_NOISE: 'privacy = "private" and honest_sites = 1',
    Trust.SHARED_NOISE: 'privacy = "private" and honest_sites = "majority"',
    Trust.EXACT: 'privacy = "none"',
}
_ASKS = {
    Trust.OWN_NOISE: "Each site's guarantee rests on that site alone.",
    Trust.SHARED_NOISE: "Each site's guarantee then rests on the other honest sites too. Every site must allow that in"
    " its policy, and pin its peers.",
    Trust.EXACT: "The sites then give up differential privacy. The coordinator sees exact totals, from which one who"
    " misbehaves could work out single patients' data, and the ledger claims no lifetime guarantee for these patients"
    " from then on. That needs a data-sharing agreement. Reports hide every cell of fewer than five patients.",
}


def forecast_lines(study: Study, forecasts: Sequence[Forecast], sites: int) -> Iterator[str]:
    """A table with a column for each kind of trust, and then paragraphs, each as one line."""
    if forecasts:
        rows = forecast_table(study, forecasts, sites)
        width = max((len(label) for label, *_ in rows), default=0)
        for label, *cells in rows:
            yield label.ljust(width) + "".join(f"{cell:>15}" for cell in cells)
        yield ""
    yield from forecast_remarks(study, forecasts)


def forecast_remarks(study: Study, forecasts: Sequence[Forecast]) -> Iterator[str]:
    """The paragraphs below the table."""
    if not forecasts:
        subject = "An evaluation has" if study.evaluate_only else f'The task "{study.task}" makes'
        yield f"{subject} no forecast."
        return
    metric, first = load_task(study.task).metric(settings_of(study)), forecasts[0]
    yield (
        f"{'Higher' if metric.higher_is_better else 'Lower'} is better. The untrained model scores"
        f" {first.untrained:.{metric.decimals}f}, and a site alone {first.alone:.{metric.decimals}f} on average."
    )
    if impossible := [_NAMES[forecast.id] for forecast in forecasts if not forecast.possible]:
        yield f"The sites are too few for {' or '.join(impossible)}."
    if first.error and (exact_error := forecasts[-1].error) and exact_error > (forecasts[1].error or first.error):
        yield "Without noise this task fits another kind of model, which only the held-out patients can score."
    if study.start_from:
        yield "This is for training afresh. A good model to start from does better."
    yield from load_task(study.task).caveats(settings_of(study))
    yield from _advice(study, forecasts)


def rounded_up(patients: int) -> int:
    """To two significant digits, since a forecast knows no more."""
    step = 10 ** max(len(str(patients)) - 2, 0)
    return int(math.ceil(patients / step) * step)


def forecast_table(study: Study, forecasts: Sequence[Forecast], sites: int) -> list[list[str]]:
    """Its rows, each beginning with its label. The first has the headings."""
    metric = load_task(study.task).metric(settings_of(study))

    def yes(flag: bool) -> str:
        return "yes" if flag else "no"

    def column(forecast: Forecast) -> dict[str, str]:
        error, needed = forecast.error, forecast.patients_needed
        return {
            "": _NAMES[forecast.id],
            f"{metric.title} to expect": f"{forecast.score:.{metric.decimals}f}",
            "The study will know it to (95%)": "no score"
            if error is None
            else f"+/- {Z95 * error:.{metric.decimals}f}",
            "Answers the question": yes(forecast.answers),
            "Patients needed for that, in all": f"{rounded_up(needed):,}" if needed else "no number",
            "Better than alone": f"at {forecast.sites_that_gain} of {sites}",
        } | {f"Intervals for {figure}": yes(given) for figure, given in forecast.intervals.items()}

    columns = [column(forecast) for forecast in forecasts if forecast.possible]
    labels = list(dict.fromkeys(label for cells in columns for label in cells))
    return [[label, *(cells.get(label, "-") for cells in columns)] for label in labels]


def _advice(study: Study, forecasts: Sequence[Forecast]) -> Iterator[str]:
    asked = next(forecast for forecast in forecasts if forecast.id == trust_of(study))
    verdict = "should answer" if asked.answers else "will probably not answer"
    yield f"As it stands, with {_NAMES[asked.id]}, the study {verdict}."
    least = next((forecast for forecast in forecasts if forecast.answers), None)
    if least is None:
        needs = [f"{rounded_up(n):,} with {_NAMES[way.id]}" for way in forecasts if (n := way.patients_needed)]
        if needs:
            yield f"No kind of trust answers with so few patients. These sites would need about {', or '.join(needs)}."
        else:
            yield "No number of patients would show that. A study that holds nobody out may have no scores."
        return
    how = "" if least is asked else f" ({_SETTINGS[least.id]})"
    yield f"Recommended: {_NAMES[least.id]}{how}, the least trust that answers. {_ASKS[least.id]}"
    if not least.beats_alone:
        better = next((forecast for forecast in forecasts if forecast.answers and forecast.beats_alone), None)
        more = f" With {_NAMES[better.id]} it would be better. {_ASKS[better.id]}" if better else ""
        yield f"That model will be no better than a site's own, until the site has adapted it.{more}"
