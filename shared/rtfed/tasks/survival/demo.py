"""Generated patients, whose times follow made-up proportional hazards."""

from rtfed.schema.patient import Record
from rtfed.tabular.demo import records
from rtfed.tasks.survival.settings import Settings


def demo(settings: Settings, seed: int) -> list[Record]:
    timed = dict.fromkeys((endpoint.time or "", endpoint.event) for endpoint in settings.endpoints)
    return records(settings, list(timed), seed)
