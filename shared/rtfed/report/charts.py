"""Charts in one style, as SVG that is the same on every run. matplotlib is slow to import, so that is put off."""

import io
import math
import threading
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from rtfed.report.page import Plot
from rtfed.schema.scores import Estimate, Scores, points_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

BLUE, ORANGE = "#0072b2", "#d55e00"
ARM_COLOURS = {"alone": "#7f7f7f", "pooled": "#009e73", "federated": "#56b4e9", "private": BLUE, "adapted": ORANGE}
_STYLE: dict[Any, object] = {
    "text.parse_math": False,  # A structure's name may hold dollar signs.
    "svg.hashsalt": "rtfed",
    "svg.fonttype": "none",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}
_MOST_BARS = 10
_DRAWING = threading.RLock()
"""All threads share matplotlib's style."""


class Chart:
    """Draw on it inside a `with`. Afterwards `plot` is its block for a page.

    With a `name`, the page also writes it as `figures/NAME.svg`.
    """

    plot: Plot

    def __init__(self, caption: str, *, inches: tuple[float, float] = (7.5, 3.4), name: str = "") -> None:
        self._caption, self._inches, self._name = caption, inches, name

    def __enter__(self) -> Self:
        import matplotlib.figure

        self._style = ExitStack()
        self._style.enter_context(_DRAWING)
        self._style.enter_context(matplotlib.rc_context(_STYLE))
        self.figure = matplotlib.figure.Figure(figsize=self._inches, layout="constrained")
        return self

    def __exit__(self, error: object, *_: object) -> None:
        with self._style:
            if error is None:
                self.figure.savefig(svg := io.BytesIO(), format="svg", metadata={"Date": None, "Creator": None})
                self.plot = Plot(svg.getvalue(), self._caption, self._name)

    @cached_property
    def axes(self) -> "Axes":
        """Of a chart with one panel."""
        return self.figure.add_subplot()

    def panels(self, count: int, columns: int = 5) -> "list[Axes]":
        shape = math.ceil(count / columns), min(count, columns)
        return [self.figure.add_subplot(*shape, place + 1) for place in range(count)]

    def rows(self, labels: Sequence[str]) -> range:
        """Names the rows from the top down, and returns their heights."""
        self.axes.set_yticks(range(len(labels)), labels)
        self.axes.set_ylim(len(labels) - 0.5, -0.7)
        return range(len(labels))

    def intervals(self, estimates: Mapping[str, Estimate], colours: Sequence[str]) -> None:
        """A forest plot."""
        rows, (values, lows, highs) = self.rows(list(estimates)), zip(*estimates.values(), strict=True)
        self.axes.hlines(rows, lows, highs, colors=colours)
        self.axes.scatter(values, rows, c=colours)

    def log_scale(self, ticks: Sequence[float]) -> None:
        self.axes.set_xscale("log")
        self.axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
        self.axes.minorticks_off()


def reasons_plot(parts: Mapping[str, float], axis: str, caption: str, *, start: float | None, decimals: int) -> Plot:
    """What each input adds to a prediction, the largest first. With a `start` the parts add up, as a waterfall."""
    ranked = sorted(parts.items(), key=lambda part: -abs(part[1]))
    bars = dict(ranked[:_MOST_BARS])
    if rest := ranked[_MOST_BARS:]:
        bars[f"{len(rest)} more"] = sum(part for _, part in rest)
    steps = np.array(list(bars.values()))
    lefts = np.zeros(len(steps)) if start is None else start + steps.cumsum() - steps
    with Chart(caption, inches=(7.5, 0.9 + 0.24 * len(bars))) as chart:
        chart.axes.use_sticky_edges = False
        drawn = chart.axes.barh(chart.rows(list(bars)), steps, left=lefts, color=np.where(steps > 0, ORANGE, BLUE))
        chart.axes.bar_label(drawn, [f"{step:+z.{decimals}f}" for step in steps], padding=3)
        chart.axes.axvline(start or 0, color="grey", linestyle=":")
        chart.axes.set(xlabel=axis, xmargin=0.15)
    return chart.plot


def roc_and_calibration(by_label: Mapping[str, Scores], whose: str, *, name: str = "") -> list[Plot]:
    """From the curves of each arm's or model's `auc` and `brier`. Nothing if none has an AUC."""
    if not (scored := {label: scores for label, scores in by_label.items() if "auc" in scores}):
        return []
    caption = f"ROC and calibration of {whose}. A well calibrated model follows the dotted line."
    with Chart(caption, inches=(7.5, 3.4 + 0.1 * len(scored)), name=name) as chart:
        roc, calibration = chart.panels(2)
        for number, (label, scores) in enumerate(scored.items()):
            style: dict[str, Any] = {"color": ARM_COLOURS.get(label, f"C{number}"), "linewidth": 1.2, "markersize": 4}
            rates, groups = points_of(scores, "auc"), points_of(scores, "brier")
            roc.plot([0, *(point.x for point in rates)], [0, *(point.y for point in rates)], label=label, **style)
            calibration.plot([group.x for group in groups], [group.y for group in groups], "o-", **style)
            if len(scored) == 1 and (bars := [(g.x, g.low, g.high) for g in groups if g.low is not None]):
                calibration.vlines(*np.array(bars, dtype=float).T, color=style["color"], linewidth=0.8)
        for axes in (roc, calibration):
            axes.plot([0, 1], [0, 1], "k:", linewidth=0.8)
        roc.set(title="ROC", xlabel="1 - specificity", ylabel="Sensitivity")
        calibration.set(title="Calibration", xlabel="Predicted risk", ylabel="Share with the event")
        of_arms = scored.keys() <= ARM_COLOURS.keys()
        if len(by_label) > 1 or not of_arms:
            chart.figure.legend(loc="outside lower center", ncols=5 if of_arms else 2)
    return [chart.plot]
