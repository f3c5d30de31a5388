"""A drafted study's endpoint. What is not certain from the table is asked for, and what is taken is said."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from rtfed.errors import InputError
from rtfed.readers.tables.cells import NO, NO_EVENT, YES
from rtfed.readers.tables.draft import MOST_LEVELS
from rtfed.readers.tables.headers import header_key
from rtfed.schema import units
from rtfed.schema.columns import Column, code_key
from rtfed.schema.patient import Value

_DEAD = r"dead|death|died|deceased|verstorben|(?<![a-z])(tod|tot|mort|dcd)(?![a-z])|deces|décédé"
_LIKE_AN_EVENT = re.compile(
    rf"{_DEAD}|event|toxic|recur|relapse|progress|failure|complication|necrosis|itis$|xerostomia|dysphagia|outcome"
    r"|locoregional|distant|control|surviv|alive|cens|cnsr|vital|^((os|pfs|dfs|fu|last)_)?status$|^(os|pfs|dfs)$"
)
_LIKE_A_TIME = re.compile(r"time|surviv|follow|_to_|(?<![a-z])(os|fu|pfs|dfs|rfs|efs)(?![a-z])|^(days|weeks|months)$")
_OPPOSITE = re.compile(r"((is|was|still)_)?(censored|alive|survived)(_at_.*)?")
"""Names under which yes certainly means that there was no event."""
_EITHER_WAY = re.compile(r"cens|cnsr|surviv(al)?$|^vital")
"""In some fields `cens` is 1 for an event, and in others for its absence."""
_CONTROL = re.compile(r"control|(?<![a-z])(lc|lrc|ned)(?![a-z])")
"""Yes is the absence of a failure, or in a survival table may mark the failure itself."""
_UNOBSERVED = re.compile(r"lost|withdr|unknown|ltfu|emigr|drop")
_GUESSED = " Guessed from its name: if that is wrong, give --outcome COLUMN."


@dataclass
class Endpoint:
    """Works on `columns`, given each patient's `values` by column."""

    columns: dict[str, Column]
    values: Mapping[str, Sequence[Value]]
    events: dict[str, list[bool | None]] = field(default_factory=dict)
    """By the table's column, whether each patient had the event."""
    competing: dict[str, str] = field(default_factory=dict)
    """By the drafted column of an event, that of the event which competes with it."""
    times: list[str] = field(default_factory=list)
    remarks: dict[str, str] = field(default_factory=dict)
    """By column, how it was understood."""

    def take(self, given: str, *, is_timed: bool) -> None:
        """One --outcome: a column, and after "=" either its values that mean the event or its unit of time.

        In a timed study, the values of a competing event follow the event's after "/".
        """
        header, _, said = given.rpartition("=")
        if (name := self._named(header)) is None:
            name, said = self._named(given), ""
        if name is None:
            raise InputError(f'--outcome "{given}" is not among the drafted columns: {", ".join(self.columns)}.')
        is_number = self.columns[name].type == "number"
        if is_number and units.convertible(said or self._time_unit(name), "days"):
            self._take_time(name, said)
        elif said or len(self._levels(name)) == 2:
            texts, rivals = said.split(","), None
            if is_timed and "/" in said and not set(map(code_key, texts)) <= set(map(code_key, self._levels(name))):
                texts, rivals = (part.split(",") if part else [] for part in said.rsplit("/", 1))
            event = self._take_event(name, texts if said else self._meaning_the_event(name, is_timed=is_timed))
            if is_timed:
                self._take_competing(name, event, rivals)
        elif is_number and is_timed and not 0 < len(self._levels(name)) <= 5:
            self._take_time(name, "")
        else:
            self._mark(name)

    def find_event(self, usual: str) -> None:
        """The column that has the task's usual name, or the only one whose name says that it is an event."""
        for name, column in self.columns.items():
            if column.outcome and name not in self.times and len(levels := self._levels(name)) > 1:
                raise self._which_value(name, levels)
        two_valued = [name for name in self.columns if len(self._levels(name)) == 2]
        likely = [usual] if usual in two_valued else list(filter(_LIKE_AN_EVENT.search, two_valued))
        if len(likely) != 1:
            raise _which("the event", likely or two_valued, "--outcome COLUMN")
        self._take_event(likely[0], self._meaning_the_event(likely[0], is_timed=True))
        self.remarks[likely[0]] += _GUESSED

    def find_time(self, usual: str) -> None:
        numbers = [name for name, column in self.columns.items() if column.type == "number" and not column.outcome]
        timed = [name for name in numbers if self._time_unit(name) or not self.columns[name].unit]
        likely = [usual] if usual in timed else list(filter(_LIKE_A_TIME.search, timed))
        if len(likely) != 1:
            raise _which("the time to the event", likely or list(filter(self._time_unit, timed)), "a second --outcome")
        self._take_time(likely[0], "")
        self.remarks[likely[0]] += _GUESSED

    def _named(self, given: str) -> str | None:
        for name, column in self.columns.items():
            if header_key(given) in map(header_key, (name, *column.headers)) and name in self.values:
                return name
        return None

    def _time_unit(self, name: str) -> str:
        named = [unit for unit in (self.columns[name].unit, *units.named_in(name)) if units.convertible(unit, "days")]
        return next((x for x in ("days", "weeks", "months", "years") if named and units.same(x, named[0])), "")

    def _levels(self, name: str) -> Sequence[str]:
        """Of a number, its values, if they are a few whole ones."""
        found = sorted({value for value in self.values.get(name, ()) if isinstance(value, float)})
        is_coded = len(found) <= MOST_LEVELS and all(value.is_integer() for value in found)
        return self.columns[name].choices or ([f"{value:.0f}" for value in found] if is_coded else ())

    def _meaning_the_event(self, name: str, *, is_timed: bool) -> list[str]:
        levels = self._levels(name)
        if self.columns[name].type == "yes-no":
            if _OPPOSITE.fullmatch(name) and (is_timed or "censored" in name):
                return ["no"]
            if not (_EITHER_WAY.search(name) or (is_timed and (NO_EVENT.search(name) or _CONTROL.search(name)))):
                return ["yes"]
        else:
            events = [level for level in levels if re.search(_DEAD, level.lower()) and not NO_EVENT.search(level)]
            events = events or [level for level in levels if not NO_EVENT.search(level)]
            if len(events) == 1 and not _UNOBSERVED.search(events[0].lower()):
                return events
        raise self._which_value(name, levels)

    def _which_value(self, name: str, levels: Sequence[str]) -> InputError:
        shown = ("0", "1") if self.columns[name].type == "yes-no" else levels
        return InputError(
            f"{name} holds {', '.join(shown[:-1])} and {shown[-1]}, and the table does not say which means the event. "
            f'Say so with --outcome "{name}=VALUE".'
        )

    def _take_event(self, name: str, said: Sequence[str]) -> str:
        """Returns the name of its yes-no column."""
        column, levels = self.columns[name], self._levels(name)
        by_key = {code_key(level): level for level in levels}
        if column.type == "yes-no":
            by_key = dict.fromkeys(YES, "yes") | dict.fromkeys(NO, "no")
        yes = [level for level in levels if level in (by_key.get(code_key(text)) for text in said)]
        if any(code_key(text) not in by_key for text in said) or len(yes) in (0, len(levels)):
            held = f"some of {', '.join(levels)}" if levels else "a unit of time"
            raise InputError(f'--outcome "{name}={",".join(said)}": after "=" expected {held}.')
        self.events[name] = [None if x is None else _level(x, column) in yes for x in self.values[name]]
        spelt = [{"yes": "yes or 1", "no": "no or 0"}[yes[0]]] if column.type == "yes-no" else yes
        self.remarks[name] = f"The event is where it is {' or '.join(spelt)}."
        if column.type == "yes-no" and yes == ["yes"]:
            self._mark(name)
            return name
        # A level is never taken for another, as a code would be at a site that counts from 0.
        self.columns[name] = Column(
            type="category", levels=tuple(levels), headers=column.headers, optional=column.optional, outcome=True
        )
        return self._grouped(name, "event", yes)

    def _take_competing(self, name: str, event: str, said: Sequence[str] | None) -> None:
        """Of several other values, one may be a death. To take that for a censoring would overstate the risk."""
        others = self.columns[event].groups.get("no", ())
        if said is None:
            are_censored = all(NO_EVENT.search(level) or _UNOBSERVED.search(level.lower()) for level in others)
            if len(others) < 2 or are_censored or "grade" in name:
                return
            given = f'--outcome "{name}={",".join(self.columns[event].groups["yes"])}/'
            raise InputError(
                f"Besides the event, {name} holds {', '.join(others)}. If one of those prevents the event, as death"
                f' does a relapse, say so with {given}VALUE". If none does, give {given}".'
            )
        rivals = [level for level in others if code_key(level) in map(code_key, said)]
        if len(rivals) < len(set(map(code_key, said))) or (said and len(rivals) == len(others)):
            raise InputError(
                f'--outcome {name}: after "/" expected only values that are neither the event nor censoring.'
            )
        if rivals:
            self.competing[event] = self._grouped(name, "competing", rivals)
            self.remarks[name] += f" Where it is {' or '.join(rivals)}, a competing event came first."

    def _grouped(self, name: str, ending: str, yes: Sequence[str]) -> str:
        grouped = f"{name}_{ending}"
        while grouped in self.columns:
            grouped += "_"
        groups = {"yes": tuple(yes), "no": tuple(level for level in self.columns[name].levels if level not in yes)}
        self.columns[grouped] = Column(type="yes-no", group=name, groups=groups, outcome=True)
        return grouped

    def _take_time(self, name: str, unit: str) -> None:
        if not (unit := unit or self._time_unit(name)):
            raise InputError(
                f'The table does not say in which unit the time "{name}" is. Say so, as in --outcome {name}=days or '
                f"--outcome {name}=months."
            )
        self.columns[name] = self.columns[name].model_copy(update={"unit": unit, "outcome": True})
        self.times.append(name)
        self.remarks[name] = f"It is the time to the event, in {unit}."

    def _mark(self, name: str) -> None:
        self.columns[name] = self.columns[name].model_copy(update={"outcome": True})


def _level(value: Value, column: Column) -> str:
    if column.type == "yes-no":
        return "yes" if value else "no"
    return f"{value:.0f}" if isinstance(value, float) else str(value)


def _which(what: str, candidates: Sequence[str], option: str) -> InputError:
    could = f"It could be {', '.join(candidates[:12])}." if candidates else "No column looks like one."
    return InputError(f"The table does not say which column is {what}. {could} Name it with {option}.")
