"""What a study can be begun from."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from rtfed.events import say
from rtfed.planning.protocol import load_protocol, shipped_protocols
from rtfed.schema.body_region import SHIPPED, load_region
from rtfed.schema.regional import Regional
from rtfed.studies.forecast import depends_on_events
from rtfed.studies.registry import load_study, load_task, task_names


@dataclass(frozen=True)
class InstalledTask:
    name: str
    title: str
    """Of its default study."""
    summary: str
    takes_table: bool
    takes_region: bool
    takes_protocol: bool
    starts_from_a_model: bool
    has_events: bool
    """Whether its forecast depends on how many patients have the event."""
    has_times: bool
    """Whether its default study has the time to that event."""


@cache
def installed_tasks() -> dict[str, InstalledTask]:
    """By name. A package that is broken costs only its own task."""
    found = {}
    for name in task_names():
        try:
            found[name] = _described(name)
        except Exception as error:
            say(f'The task "{name}" cannot be loaded: {error!r}')
    return found


@cache
def regions() -> dict[str, str]:
    """The titles of those that are shipped, by name."""
    return {name: load_region(name).title for name in SHIPPED}


@cache
def protocols() -> dict[str, str]:
    """Likewise."""
    return {name: load_protocol(name).title for name in shipped_protocols()}


def outcomes(event: str, values: Sequence[str], competing: Sequence[str] | None, time: str, unit: str) -> list[str]:
    """As `--outcome` takes them. What is not given is guessed, or asked for.

    Args:
        event: Its column.
        values: Those of that column which mean the event.
        competing: Those which mean an event that prevents it. None if that has not been said.
        time: The column of the time to the event.
        unit: Of that time.
    """
    said = ",".join(values) + (f"/{','.join(competing)}" if values and competing is not None else "")
    return [f"{column}={more}" if more else column for column, more in ((event, said), (time, unit)) if column]


def _described(name: str) -> InstalledTask:
    task, study = load_task(name), load_study(name)
    defaults, text = task.defaults(private=True), task.study_file.read_text(encoding="utf-8")
    comment = re.match(r"# *(.*)", text)
    return InstalledTask(
        name=name,
        title=study.title or name,
        summary=comment[1] if comment else study.purpose,
        takes_table="table" in type(defaults).model_fields,
        takes_region=isinstance(defaults, Regional),
        takes_protocol="protocol" in type(defaults).model_fields,
        starts_from_a_model=task.starts_from_a_model,
        has_events=depends_on_events(study),
        has_times=any(column.outcome and column.type == "number" for column in study.table.columns.values()),
    )
