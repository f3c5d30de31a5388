"""How well a model does at each site, the pooled estimate, and how much the sites differ."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from rtfed.learners.validation import at_a_site
from rtfed.report.charts import BLUE, ORANGE, Chart
from rtfed.report.files import Cell
from rtfed.report.page import Block, Plot, Table, Text
from rtfed.schema.scores import Score, Scores
from rtfed.scores.calibration import INTERCEPT, RATIO, SLOPE
from rtfed.scores.meta_analysis import Pooled
from rtfed.scores.scales import interval_of, pooled_over_sites, scale_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LABELS = {SLOPE: "Calibration slope", RATIO: "Observed over expected", INTERCEPT: "Calibration intercept"}
_CALIBRATED = {SLOPE: 1.0, RATIO: 1.0, INTERCEPT: 0.0}
_WIDEST = {SLOPE: (-1.0, 3.5), RATIO: (0.0, 4.0), INTERCEPT: (-3.0, 3.0)}
"""Of an axis, unless an estimate lies beyond. A metric's is 0 to 1."""
_FEW_SITES = 5


def site_blocks(
    table: str, by_model: Mapping[str, Mapping[str, Scores]], metric: str, label: str, *, noisy: bool
) -> list[Block]:
    """`by_model` has each site's scores of each model. `table` starts the tables' names; `label` is the `metric`'s."""
    everything = [scores for by_site in by_model.values() for scores in by_site.values()]
    labels = {
        name: _LABELS.get(name, label) for name in at_a_site(metric) if any(name in scores for scores in everything)
    }
    if not labels:
        return [Text("No site has enough patients with the event, or little enough noise, for a score of its own.")]
    rows: list[list[Cell]] = []
    pooled_rows: list[list[Cell]] = []
    plots = []
    for model, by_site in by_model.items():
        for site, scores in by_site.items():
            found = (interval_of(name, scores.get(name, Score(math.nan))) for name in labels)
            rows.append([model, site, *(number for estimate in found for number in estimate)])
        pooled = {}
        for name, shown_as in labels.items():
            given = [scores[name] for scores in by_site.values() if name in scores]
            if both := pooled_over_sites(name, given, noisy=noisy):
                pooled[name], spread = both, (both.tau, scale_of(name, noisy=noisy), round(100 * both.i_squared))
                pooled_rows.append([model, shown_as, len(given), *both.estimate, *spread, *both.prediction])
        if any(by_site.values()):
            plots.append(_forest(f"{model}-{table}", model if len(by_model) > 1 else "", by_site, labels, pooled))
    headers = ["Model", "Site", *(text for shown_as in labels.values() for text in (shown_as, "95% from", "to"))]
    blocks: list[Block] = [*plots, Table(table, headers, rows, decimals=3)]
    if any(labels.keys() - scores.keys() for scores in everything):
        cause = "is lost in the noise" if noisy else "would rest on fewer than five patients with the event or without"
        text = f"A dash marks a score that {cause}. That site is missing from the pooled estimate, which then has too"
        blocks.append(Text(f"{text} little of the sites with the fewest events."))
    if not pooled_rows:
        return [*blocks, Text("A pooled estimate needs scores from at least two sites.")]
    headers = ["Model", "Score", "Sites", "Pooled", "95% from", "to", "Tau", "On the scale", "I\N{SUPERSCRIPT TWO} (%)"]
    return [
        *blocks,
        Text(_on_pooling(max(len(by_site) for by_site in by_model.values()))),
        Table(f"{table}-pooled", [*headers, "At a new site, from", "to"], pooled_rows, decimals=3),
    ]


def _on_pooling(sites: int) -> str:
    text = (
        "The pooled estimate is from a random-effects meta-analysis, with Hartung and Knapp's interval. Tau is the"
        " standard deviation of the sites' true scores, and I\N{SUPERSCRIPT TWO} the share of their differences that"
        " chance and noise do not explain. The last two columns are the 95% prediction interval."
    )
    return f"{text} With so few sites, all of these are very uncertain." if sites < _FEW_SITES else text


def _forest(
    name: str, model: str, by_site: Mapping[str, Scores], labels: Mapping[str, str], pooled: Mapping[str, Pooled]
) -> Plot:
    caption = f"Each site's scores{f' of {model}' if model else ''}, with 95% intervals."
    if pooled:
        caption += " The diamond is the pooled estimate, and the dotted line through it the prediction interval."
    rows = [*by_site, "Pooled"] if pooled else list(by_site)
    with Chart(caption, inches=(7.5, 0.9 + 0.28 * len(rows)), name=name) as chart:
        for place, (axes, (score, label)) in enumerate(zip(chart.panels(len(labels)), labels.items(), strict=True)):
            _panel(axes, score, by_site, pooled.get(score))
            axes.set_yticks(range(len(rows)), [""] * len(rows) if place else rows)
            axes.set(xlabel=label, ylim=(len(rows) - 0.4, -0.6))
    return chart.plot


def _panel(axes: "Axes", name: str, by_site: Mapping[str, Scores], pooled: Pooled | None) -> None:
    found = [interval_of(name, scores.get(name, Score(math.nan))) for scores in by_site.values()]
    values, lows, highs = np.transpose(found)
    rows, last = range(len(found)), len(found)
    axes.hlines(rows, lows, highs, color=BLUE, linewidth=1.2)
    axes.plot(values, rows, "s", color=BLUE, markersize=4)
    if pooled:
        value, low, high = pooled.estimate
        axes.plot(pooled.prediction, [last, last], ":", color=ORANGE)
        axes.fill([low, value, high, value], [last, last - 0.25, last, last + 0.25], color=ORANGE, linewidth=0)
    reference = _CALIBRATED.get(name, 0.5)
    axes.axvline(reference, color="black", linewidth=0.8)
    (left, right), (least, most) = axes.get_xlim(), _WIDEST.get(name, (0.0, 1.0))
    shown = np.append(values, reference)
    axes.set_xlim(max(left, min(least, np.nanmin(shown))), min(right, max(most, np.nanmax(shown))))
