"""Generated patients, with made-up times and DVHs."""

from rtfed.schema.patient import Record
from rtfed.tabular.demo import records
from rtfed.tasks.describe.settings import Settings


def demo(settings: Settings, seed: int) -> list[Record]:
    yes_no = (curves for curves in settings.all_curves if curves.level is None)
    timed = dict.fromkeys((curves.time, curves.event) for curves in yes_no)
    return records(settings, list(timed), seed, organs=settings.organs)
