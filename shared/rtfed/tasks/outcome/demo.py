"""Generated patients, whose events follow a made-up logistic risk."""

from rtfed.schema.patient import Record
from rtfed.tabular.demo import records
from rtfed.tasks.outcome.settings import Settings


def demo(settings: Settings, seed: int) -> list[Record]:
    return records(settings, [], seed)
