"""The flow of patients as a diagram and as a table."""

import math
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from rtfed.report import cells
from rtfed.report.charts import BLUE, Chart
from rtfed.report.files import Cell
from rtfed.report.page import Block, Heading, Plot, Table, Text
from rtfed.tabular import flow, summary
from rtfed.tabular.flow import Count, Ground, Group, Stage
from rtfed.tabular.settings import Columns
from rtfed.tabular.summary import Event

_MOST_DRAWN = 8
"""Of the reasons of one stage. The table has them all."""
_LINE_INCHES, _LINE_LETTERS = 0.175, 62
_MAIN_X, _SIDE_X, _SECOND_X = 0.2, 0.42, 0.62


@dataclass(frozen=True)
class _Step:
    """A box on the way down, and those who leave after it."""

    label: str
    group: Group
    leaving: Mapping[Stage, Mapping[Ground, Count]]


def flow_blocks(
    declared: Columns, patients: summary.Summary, event: Event | None, held_out_share: float
) -> list[Block]:
    """`held_out_share` is 0 or 1 if the study does not part its patients."""
    steps, noisy = _steps(declared, patients, event), patients.noisy
    parts = _parts(declared, patients, event, steps[-1].group.patients, held_out_share)
    if len(steps) == 1 and not parts:
        return []
    if len(steps) == 1:
        text = "The study did not count those whom it left out."
    else:
        text = (
            "Those assessed have a legible row in a site's table. A patient who is left out counts once, under the"
            " first reason found. Nobody is counted whom a site has excluded, or who had no privacy budget left."
        )
    if noisy:
        text += (
            " The counts carry noise, so they need not add up, and come with 95% intervals. Where a count is lost in"
            " the noise there is only its interval, and such a reason is not listed."
        )
        if parts:
            text += " The training and the held-out patients follow from the share that is held out."
    else:
        text += " A reason of one to four patients is given as a range, and so is every total that holds it."
    rows = list(_rows(steps, parts, event))
    headers = ["Step", "Detail", "Patients", "95% from" if noisy else "At least", "to" if noisy else "At most"]
    if all(row[2] == row[3] == row[4] for row in rows):
        headers, rows = headers[:3], [row[:3] for row in rows]
    return [Heading("The flow of patients"), Text(text), _diagram(steps, parts, event), Table("flow", headers, rows)]


def _steps(declared: Columns, patients: summary.Summary, event: Event | None) -> list[_Step]:
    total = patients.total
    analysed = Count.of(summary.patient_count(declared, total), total.noise_sd)
    last = _Step("Analysed", Group(analysed, _events(declared, patients, event) if event else None), {})
    if (counted := summary.total_of(patients.reasons)) is None:
        return [last]
    stages: dict[Stage, dict[Ground, Count]] = {}
    for ground, count in flow.left_out(declared, counted).items():
        stages.setdefault(ground.stage, {})[ground] = count
    ineligible = stages.pop(Stage.ELIGIBILITY, {})
    eligible = flow.together([analysed, *(count for counts in stages.values() for count in counts.values())])
    if not ineligible:
        return [_Step("Assessed", Group(eligible), stages), last]
    assessed = flow.together([eligible, *ineligible.values()])
    first = _Step("Assessed", Group(assessed), {Stage.ELIGIBILITY: ineligible})
    return [first, _Step("Eligible", Group(eligible), stages), last]


def _events(declared: Columns, patients: summary.Summary, event: Event) -> Count:
    events, noise_sd = summary.level_count(declared, patients.total, event.column, event.level)
    others = summary.patient_count(declared, patients.total) - events
    return flow.HIDDEN if cells.hidden([events, others], noise_sd).any() else Count.of(events, noise_sd)


def _parts(
    declared: Columns, patients: summary.Summary, event: Event | None, analysed: Count, held_out_share: float
) -> dict[str, Group]:
    if not 0 < held_out_share < 1 or event is None:
        return {}
    if patients.noisy:
        parts = flow.split_by_chance(analysed, held_out_share)
    elif held_out := summary.total_of(patients.held_out):
        events, _ = summary.level_count(declared, patients.total, event.column, event.level)
        parts = flow.split_exactly(summary.patient_count(declared, patients.total), events, held_out)
    else:
        return {}
    return dict(zip(("Training", "Held out"), parts, strict=True))


def count_cells(count: Count) -> list[Cell]:
    """The number, and the ends between which it lies."""
    return [None if math.isnan(number) else round(number) for number in count.estimate]


def _rows(steps: Sequence[_Step], parts: Mapping[str, Group], event: Event | None) -> Iterator[list[Cell]]:
    for step in (*steps, *(_Step(label, group, {}) for label, group in parts.items())):
        yield [step.label, "all", *count_cells(step.group.patients)]
        if step.group.events:
            yield [step.label, f"with {event}", *count_cells(step.group.events)]
        for stage, counts in step.leaving.items():
            yield [str(stage), "all", *count_cells(flow.together(counts.values()))]
            for ground, count in counts.items():
                if stage == Stage.ELIGIBILITY or not count.is_nobody:
                    yield [str(stage), ground.label, *count_cells(count)]


def _in_words(count: Count) -> str:
    value, low, high = count.estimate
    if math.isnan(low):
        return "hidden"
    text = f"{low:,.0f} to {high:,.0f}"
    if not math.isnan(value):
        text = f"about {value:,.0f} ({text})" if count.variance else f"{value:,.0f}"
    return text.replace(" ", "\N{NO-BREAK SPACE}")


def _box_lines(label: str, group: Group, event: Event | None) -> list[str]:
    events = textwrap.wrap(f"with {event}: {_in_words(group.events)}", _LINE_LETTERS // 2 + 4) if group.events else []
    return [label, _in_words(group.patients), *events]


def _leaving_lines(leaving: Mapping[Stage, Mapping[Ground, Count]]) -> list[str]:
    lines = [f"Left out: {_in_words(flow.together(one for counts in leaving.values() for one in counts.values()))}"]
    for stage, counts in leaving.items():
        whole, found = flow.together(counts.values()), [one for one in counts.items() if not one[1].is_nobody]
        if len(leaving) == 1:
            lines = [f"{stage}: {_in_words(whole)}"]
        elif found or not whole.is_nobody:
            lines.append(f"{stage}: {_in_words(whole)}")
        for ground, count in sorted(found, key=lambda one: -one[1].known)[:_MOST_DRAWN]:
            text = f"{ground.label}: {_in_words(count)}"
            lines += textwrap.wrap(text, _LINE_LETTERS, initial_indent="\N{BULLET} ", subsequent_indent="   ")
        if len(found) > _MOST_DRAWN:
            lines.append(f"\N{BULLET} and {len(found) - _MOST_DRAWN} more")
    return lines


def _diagram(steps: Sequence[_Step], parts: Mapping[str, Group], event: Event | None) -> Plot:
    """Heights are in lines of text, from the top."""
    boxes: list[tuple[float, float, list[str]]] = []
    arrows: list[tuple[tuple[float, float], tuple[float, float]]] = []
    top = 1.0
    for step in steps:
        boxes.append((_MAIN_X, top, lines := _box_lines(step.label, step.group, event)))
        bottom = top + len(lines) + 0.4
        top = bottom + 2.5
        if any(count != Count() for counts in step.leaving.values() for count in counts.values()):
            boxes.append((_SIDE_X, bottom + 0.6, lines := _leaving_lines(step.leaving)))
            middle = bottom + 0.6 + len(lines) / 2
            arrows.append(((_MAIN_X, middle), (_SIDE_X - 0.01, middle)))
            top = bottom + len(lines) + 1.8
        if step.leaving or parts:
            arrows.append(((_MAIN_X, bottom), (_MAIN_X, top - 0.5)))
    for x, (label, group) in zip((_MAIN_X, _SECOND_X), parts.items(), strict=False):
        boxes.append((x, top, _box_lines(label, group, event)))
    height = max(at + len(lines) for _, at, lines in boxes) + 1
    with Chart(
        "The flow of patients, at all sites together.", inches=(7.5, _LINE_INCHES * height), name="flow"
    ) as chart:
        chart.figure.set_layout_engine("none")
        axes = chart.figure.add_axes((0, 0, 1, 1), xlim=(0, 1), ylim=(height, 0))
        axes.set_axis_off()
        if parts:
            axes.plot([_MAIN_X, _SECOND_X], [top - 1.7] * 2, color="black", linewidth=0.8)
            arrows.append(((_SECOND_X, top - 1.7), (_SECOND_X, top - 0.5)))
        for start, end in arrows:
            style = {"arrowstyle": "-|>", "color": "black", "linewidth": 0.8, "shrinkA": 0, "shrinkB": 0}
            axes.annotate("", end, start, arrowprops=style)
        for x, at, lines in boxes:
            side, colour = ("left", "grey") if x == _SIDE_X else ("center", BLUE)
            frame = {"boxstyle": "square,pad=0.5", "facecolor": "white", "edgecolor": colour}
            axes.text(x, at + len(lines) / 2, "\n".join(lines), ha=side, va="center", linespacing=1.4, bbox=frame)
    return chart.plot
