"""The arms side by side."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from rtfed.report.files import Cell
from rtfed.report.page import Block, Table, Text
from rtfed.report.plots import ARM_COLOURS, plot
from rtfed.schema.scores import Metric

if TYPE_CHECKING:
    from matplotlib.figure import Figure

ARMS = {
    "alone": "Each site trains on its own patients only.",
    "pooled": "All patients in one place, which hospitals may not do.",
    "federated": "All sites together, sharing exact totals with no privacy guarantee.",
    "private": "All sites together, each adding noise. This is what a real study does.",
    "adapted": "The private model, then tuned by each site for its own use.",
}


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float
    """With `low`, a 95% interval."""


def titled(metric: Metric) -> str:
    return f"{metric.label} ({metric.unit})" if metric.unit else metric.label


def comparison(metric: Metric, estimates: Mapping[str, Estimate]) -> list[Block]:
    better = f"{'Higher' if metric.higher_is_better else 'Lower'} is better."

    def draw(figure: "Figure") -> None:
        axes = figure.subplots()
        for row, (arm, estimate) in enumerate(estimates.items()):
            axes.plot([estimate.low, estimate.high], [row, row], color=ARM_COLOURS[arm], linewidth=2)
            axes.plot(estimate.value, row, "o", color=ARM_COLOURS[arm], markersize=8)
            label = f"{estimate.value:.{metric.decimals}f}"
            axes.annotate(label, (estimate.value, row), xytext=(0, 7), textcoords="offset points", ha="center")
        axes.set_yticks(range(len(estimates)), list(estimates))
        axes.set(xlabel=f"{titled(metric)}. {better}", ylim=(len(estimates) - 0.5, -0.7))

    rows: list[list[Cell]] = [[arm, ARMS[arm], one.value, one.low, one.high] for arm, one in estimates.items()]
    return [
        plot(draw, f"{metric.label} on held-out patients, with 95% intervals.", inches=(7, 0.9 + 0.42 * len(rows))),
        Table("arms", ["Arm", "What it is", titled(metric), "95% from", "to"], rows, metric.decimals),
        Text(f"{metric.meaning} {better}"),
    ]
