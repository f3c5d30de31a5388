"""The arms side by side, on a page and in `metrics.json`."""

import json
from collections.abc import Mapping

from rtfed.report.charts import ARM_COLOURS, Chart
from rtfed.report.files import Cell
from rtfed.report.page import Block, Table, Text
from rtfed.schema.scores import Estimate, Metric, Scores, points_of, values_of

ARMS = {
    "alone": "Each site's best model from its own patients only.",
    "pooled": "All patients in one place, which hospitals may not do.",
    "federated": "All sites together, sharing exact totals with no privacy guarantee.",
    "private": "All sites together, each adding noise. This is what a real study does.",
    "adapted": "The private model, combined by each site with its own.",
}


def comparison(metric: Metric, estimates: Mapping[str, Estimate]) -> list[Block]:
    better = f"{'Higher' if metric.higher_is_better else 'Lower'} is better."
    caption = f"{metric.label} on held-out patients, with 95% intervals."
    with Chart(caption, inches=(7, 0.9 + 0.42 * len(estimates))) as chart:
        chart.intervals(estimates, [ARM_COLOURS[arm] for arm in estimates])
        for row, (value, _, _) in enumerate(estimates.values()):
            chart.axes.text(value, row - 0.25, f"{value:.{metric.decimals}f}", ha="center")
        chart.axes.set_xlabel(f"{metric.title}. {better}")
    rows: list[list[Cell]] = [[arm, ARMS[arm], *estimate] for arm, estimate in estimates.items()]
    return [
        chart.plot,
        Table("arms", ["Arm", "What it is", metric.title, "95% from", "to"], rows, metric.decimals),
        Text(f"{metric.meaning} {better}"),
    ]


def metrics_json(
    metric: Metric, by_arm: Mapping[str, Scores], estimates: Mapping[str, Estimate], **facts: object
) -> bytes:
    """The same keys for a simulation, a coordinator and a site. Each adds its own `facts`."""
    content: dict[str, object] = {
        "metric": metric.name,
        "arms": {arm: scores[metric.name].value for arm, scores in by_arm.items() if metric.name in scores},
        "intervals": {arm: [low, high] for arm, (_, low, high) in estimates.items()},
        "scores": {arm: values_of(scores) for arm, scores in by_arm.items()},
    }
    details: dict[str, dict[str, dict[str, object]]] = {"noise_sd": {}, "errors": {}, "curves": {}}
    for arm, scores in by_arm.items():
        details["noise_sd"][arm] = {name: score.noise_sd for name, score in scores.items()}
        details["errors"][arm] = {name: score.error for name, score in scores.items() if score.error is not None}
        curves = {name: [point._asdict() for point in points_of(scores, name)] for name in scores}
        details["curves"][arm] = {name: points for name, points in curves.items() if points}
    return json.dumps(content | facts | details, indent=2).encode()
