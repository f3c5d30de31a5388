"""What a task is told about a study that has not run, and what it expects of it. See docs/forecast.md."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class Design:
    """All that is known beforehand. No patient has been looked at."""

    training: float
    held_out: float
    """With `training`, the patients of all sites together."""
    noise: Mapping[str, float] = field(default_factory=dict)
    """By release, the standard deviation of the noise in one total, over its clip. Empty without noise."""
    events: float | None = None
    """The share of patients with the event, if the user has said. Otherwise the task assumes a usual one."""
    best: float | None = None
    """Likewise, the score that unlimited patients would give."""
    hopeful: bool = False
    """Asks for the kindest assumptions that real patients could bear out. A study is stopped only under those."""


@dataclass(frozen=True, kw_only=True)
class Expected:
    """In the unit of the task's metric, and on average over patients and noise."""

    score: float
    untrained: float
    best: float
    """With unlimited patients."""
    error: float
    """The standard error of the score that the study will report. Infinite if it will report none."""
    gain_error: float
    """That of its gain over the untrained model, on the same patients."""
    enough: float | None = None
    """The score that answers the question. By default it is half way from `untrained` to `best`."""
    intervals: Mapping[str, bool] = field(default_factory=dict)
    """For each further kind of figure in the report, such as "odds ratios", whether it will get intervals."""
