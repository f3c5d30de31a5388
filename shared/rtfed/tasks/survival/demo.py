"""Generated patients, whose times follow made-up proportional hazards. A competing event comes by chance alone."""

from dataclasses import replace
from functools import partial

import numpy as np

from rtfed.schema import units
from rtfed.schema.patient import Record, Value
from rtfed.tabular.demo import records
from rtfed.tasks.survival.settings import Settings, SurvivalAnalysis

_MEAN_YEARS_TO_COMPETING = 6.0


def demo(settings: Settings, seed: int) -> list[Record]:
    models = {
        (settings.time_of(model), settings.event_column(model.event)): model for model in reversed(settings.models)
    }
    timed = dict.fromkeys((endpoint.time or "", endpoint.event) for endpoint in settings.endpoints)
    rng, generated = np.random.default_rng([seed, 7]), []
    for record in records(settings, list(timed), seed):
        patient = record.load()
        values = dict(patient.clinical)
        for time, event in timed:
            values |= _ending(settings, models[time, event], time, event, dict(patient.clinical), rng)
        generated.append(Record(record.id, partial(replace, patient, clinical=values)))
    return generated


def _ending(
    settings: Settings,
    model: SurvivalAnalysis,
    time: str,
    event: str,
    drawn: dict[str, Value],
    rng: np.random.Generator,
) -> dict[str, Value]:
    """The columns that tell how follow-up ended, from a `drawn` time and an event of 0 or 1."""
    column, last = settings.columns[event], drawn[time]
    assert isinstance(last, float)
    rival = units.converted(rng.exponential(_MEAN_YEARS_TO_COMPETING), "years", settings.columns[time].unit)
    competes = bool(model.competing) and rival < last
    has_event, values = bool(drawn[event]) and not competes, dict[str, Value]({time: rival if competes else last})
    if model.level is None:
        return values | {event: float(has_event)} | dict.fromkeys(model.competing, float(competes))
    named = [column.value_of(level) for level in (model.level, *model.competing)]
    (neither,) = (level for level in column.levels if level not in named)
    return values | {event: named[0] if has_event else named[1] if competes else neither}
