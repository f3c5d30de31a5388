"""Generated patients, with made-up times and DVHs."""

from rtfed.schema.patient import Record
from rtfed.tabular.demo import records
from rtfed.tasks.describe.settings import Settings


def demo(settings: Settings, seed: int) -> list[Record]:
    timed = dict.fromkeys((curves.time, curves.event) for curves in settings.all_curves)
    return records(settings, list(timed), seed, organs=settings.organs)
