"""How a patient's follow-up ends: with the event, with a competing one, or with neither. And the counts of that."""

import math
from collections.abc import Sequence

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.federation.protocol import Total
from rtfed.privacy.release import Release
from rtfed.schema import units
from rtfed.scores import kaplan_meier
from rtfed.scores.kaplan_meier import CENSORED, COMPETING, EVENT
from rtfed.tabular.rows import Row
from rtfed.tabular.settings import Columns, Follow

_SHORTEST_DAYS = 0.5


def event_column(declared: Columns, given: str | None) -> str:
    """A yes-no column or a category. By default the only yes-no outcome or, if there is none, the only category."""
    yes_no = [name for name, column in declared.columns.items() if column.type == "yes-no"]
    categories = [name for name, column in declared.columns.items() if column.levels]
    suitable = yes_no if given is None and declared.outcomes.intersection(yes_no) else [*yes_no, *categories]
    return declared.only("event", given, suitable, "a yes-no column or a category")


class Ending:
    """Reads from rows when follow-up ended, and how. Raises ValueError if the study does not say that clearly.

    If `event` is a yes-no column, so are the `competing` ones, and where both are yes the event counts. If it is a
    category, `level` and `competing` are its levels, and the one level that is left means that neither has occurred.
    """

    def __init__(
        self, declared: Columns, time: str, event: str, level: str | None = None, competing: Sequence[str] = ()
    ) -> None:
        self._time, self._event = declared.position(time), declared.position(event)
        self._unit_days = units.converted(1, declared.columns[time].unit, "days")
        if declared.columns[event].levels:
            self._kinds, self._rivals = _kinds_of_levels(declared, event, level, competing), []
            named = list(zip(declared.columns[event].levels, self._kinds, strict=True))
            levels = ([name for name, kind in named if kind == cause] for cause in (EVENT, COMPETING))
            labels = [f"{event}: {' or '.join(names)}" for names in levels]
        else:
            if level is not None:
                raise ValueError(f"level belongs to an event that is a category, and {event} is a yes-no column")
            others = [name for name, column in declared.columns.items() if column.type == "yes-no" and name != event]
            rivals = [declared.only("competing", name, others, "another yes-no column") for name in competing]
            self._kinds, self._rivals = [CENSORED, EVENT], list(map(declared.position, rivals))
            labels = [event, " or ".join(rivals)]
        self.labels = tuple(labels[: 2 if competing else 1])
        """Of the event, and of the competing ones together."""
        self.kinds = 1 + len(self.labels)

    def kind(self, row: Row) -> int | None:
        """None if it is missing."""
        if math.isnan(value := row.values[self._event]):
            return None
        if (kind := self._kinds[int(value)]) != CENSORED or not self._rivals:
            return kind
        rivals = [row.values.item(place) for place in self._rivals]
        return COMPETING if 1 in rivals else None if any(map(math.isnan, rivals)) else CENSORED

    def of(self, row: Row) -> tuple[float, int] | None:
        """The days and the kind; None if either is missing."""
        days, kind = float(row.values[self._time]) * self._unit_days, self.kind(row)
        return None if kind is None or math.isnan(days) else (max(days, _SHORTEST_DAYS), kind)


class Counting:
    """The counts of `kaplan_meier`, for all patients as one group."""

    def __init__(self, follow: Follow, ending: Ending, *, noisy: bool) -> None:
        self._follow, self._ending, self._noisy = follow, ending, noisy
        self.grid = kaplan_meier.counting_grid(follow.years, follow.horizon_years, noisy=noisy)

    def release(self, name: str, *, share: float) -> Release[Row]:
        shape = self._ending.kinds, len(self.grid)

        def counts(row: Row, _: FloatArray) -> FloatArray:
            numbers = np.zeros(shape)
            if ended := self._ending.of(row):
                numbers[kaplan_meier.place(*ended, self.grid)] = 1
            return numbers

        summary = "The number of events, and of patients whose follow-up ends, in each interval of time."
        return Release(name=name, summary=summary, function=counts, size=math.prod(shape), clip=1, share=share)

    def found(self, total: Total) -> Total:
        """(kind, point), from the sum of the release."""
        return Total(kaplan_meier.possible(total.value.reshape(-1, len(self.grid)), self.grid), total.noise_sd)

    def packed(self, counts: Total) -> FloatArray:
        """As a model keeps them."""
        return np.append(counts.noise_sd, counts.value)

    def stored(self, packed: FloatArray) -> tuple[FloatArray, Total] | None:
        """The grid and the counts that a model has kept, less its padding. None if it has none."""
        if not len(packed := packed[np.isfinite(packed)]):
            return None
        counts, follow = packed[1:].reshape(self._ending.kinds, -1), self._follow
        grid = kaplan_meier.counting_grid(follow.years, follow.horizon_years, noisy=self._noisy, points=counts.shape[1])
        return grid, Total(counts, float(packed[0]))


def _kinds_of_levels(declared: Columns, event: str, level: str | None, competing: Sequence[str]) -> list[int]:
    column = declared.columns[event]
    if level is None:
        raise ValueError(
            f"{event} is a category, so level must say which of {', '.join(column.levels)} is the event. Name those"
            " that prevent it, such as death, under competing"
        )
    main, rivals = column.value_of(level), set(map(column.value_of, competing))
    if main in rivals:
        raise ValueError(f'"{level}" cannot be both the event and a competing one')
    kinds = [EVENT if name == main else COMPETING if name in rivals else CENSORED for name in column.levels]
    if kinds.count(CENSORED) != 1:
        left = ", ".join(name for name, kind in zip(column.levels, kinds, strict=True) if kind == CENSORED)
        raise ValueError(
            f"just one level of {event} must be left, for those who have had no event; left are: {left or 'none'}."
            " Name those that prevent the event under competing, and merge any others with codes"
        )
    return kinds
