"""A model's decision curve in a report."""

from collections.abc import Mapping

import numpy as np

from rtfed.report.charts import ARM_COLOURS, Chart
from rtfed.report.files import Cell
from rtfed.report.page import Block, Plot, Table, Text
from rtfed.schema.scores import Point, Scores, points_of
from rtfed.scores.decision import FEWEST_POINTS, OVER_ALL, OVER_NONE, treating_all


def decision_blocks(by_arm: Mapping[str, Scores], name: str, event: str, *, intervals: bool) -> list[Block]:
    """From each arm's `OVER_NONE` and, if it is there, `OVER_ALL`. The table is of the first arm that has a curve.

    `name` is the model's, and `event` is what it predicts, such as "dead by 2 years". Scores that were averaged over
    sites or folds have no `intervals`.
    """
    drawn = {arm: scores for arm, scores in by_arm.items() if len(points_of(scores, OVER_NONE)) >= FEWEST_POINTS}
    if not drawn:
        return [Text("The patients are too few, or the noise too great, for a decision curve.")]
    arm, scores = next(iter(drawn.items()))
    gains = {round(point.x, 6): point for point in points_of(scores, OVER_ALL)}
    rows: list[list[Cell]] = []
    for point in _worth_showing(scores):
        everyone = treating_all(scores[OVER_NONE].value, point.x)
        gain = gains.get(round(point.x, 6), point._replace(y=point.y - everyone, low=None, high=None))
        ends, gain_ends = ([found.low, found.high] if intervals else [] for found in (point, gain))
        rows.append([f"{100 * point.x:.4g}", point.y, *ends, everyone, gain.y, *gain_ends])
    interval = ["95% from", "to"] if intervals else []
    headers = ["Threshold (%)", "Net benefit", *interval, "Of treating all", "Gain over treating all", *interval]
    text = (
        f"Is it worth acting on the predicted risk of {event}? Suppose that all patients at or above a threshold are"
        " treated. The net benefit is the share of all patients who are rightly treated, less the share who are"
        " needlessly treated times the odds of the threshold. The model helps where it lies above both treating all"
        " and treating none."
    )
    if len(by_arm) > 1:
        text += f" The table is of the {arm} model."
    return [Text(text), _plot(drawn, name, event, intervals), Table(f"{name}-decision-curve", headers, rows, 3)]


def _worth_showing(scores: Scores) -> list[Point]:
    """Up to the first threshold from which nobody is treated."""
    points = points_of(scores, OVER_NONE)
    while len(points) > FEWEST_POINTS and points[-1].y == points[-2].y == 0:
        points.pop()
    return points


def _plot(by_arm: Mapping[str, Scores], name: str, event: str, intervals: bool) -> Plot:
    caption = f"Decision curve for {event}{', with 95% intervals at each threshold' if intervals else ''}."
    share = next(iter(by_arm.values()))[OVER_NONE].value
    last = max(_worth_showing(scores)[-1].x for scores in by_arm.values())
    with Chart(caption, name=f"{name}-decision-curve") as chart:
        for arm, scores in by_arm.items():
            x, y, _, low, high = np.array(_worth_showing(scores), dtype=float).T
            label = arm if len(by_arm) > 1 else "the model"
            chart.axes.plot(100 * x, y, "o-", color=ARM_COLOURS[arm], label=label, linewidth=1.2, markersize=3)
            if intervals:
                chart.axes.fill_between(100 * x, low, high, color=ARM_COLOURS[arm], alpha=0.2, linewidth=0)
        thresholds = np.linspace(0, last, 60)
        everyone = [treating_all(share, threshold) for threshold in thresholds]
        chart.axes.plot(100 * thresholds, everyone, "k--", linewidth=0.8, label="treat all")
        chart.axes.axhline(0, color="black", linewidth=0.8, label="treat none")
        top = 1.15 * max(share, 0.01)
        chart.axes.set(xlabel="Threshold of risk (%)", ylabel="Net benefit", xlim=(0, 102 * last), ylim=(-top / 4, top))
        chart.axes.legend()
    return chart.plot
