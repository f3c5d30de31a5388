"""A model's odds or hazard ratios in a report."""

import math
from collections.abc import Mapping

import numpy as np
from scipy.special import ndtr

from rtfed.learners.encoding import round_step
from rtfed.report import cells
from rtfed.report.charts import ARM_COLOURS, Chart
from rtfed.report.files import Cell
from rtfed.report.page import Block, Notice, Plot, Table, Text
from rtfed.schema.scores import Estimate, around
from rtfed.tabular import summary
from rtfed.tabular.models import Model
from rtfed.tabular.pages import p_text
from rtfed.tabular.settings import EndpointSettings

_MOST_DRAWN = 40


def ratio_blocks(kind: str, settings: EndpointSettings, model: Model, index: int, arm: str) -> list[Block]:
    """`kind` is "Odds" or "Hazard". `index` is the endpoint's among the models of this `arm`."""
    rows: list[list[Cell]] = []
    endpoint, drawn, remarks = settings.endpoints[index], {}, []
    rare = {
        (found.column, found.level)
        for found in summary.estimates(settings, model.total)
        if cells.hidden([found.patients], model.total.noise_sd).any()
    }
    for item, (log_ratio, error) in zip(endpoint.inputs, model.ratios[index], strict=False):
        step = 1.0 if item.level else round_step(item.half_range)
        against = f"against {item.reference}" if item.level else f"per {step:g} {item.unit}".strip()
        if rare & {(item.column, item.level), (item.column, item.reference), (item.column, None)}:
            rows.append([item.label, against, None, None, None, None, "fewer than five patients"])
            continue
        logs = np.array(around(log_ratio, error)) * step / item.half_range
        ratio, p = Estimate(*np.exp(np.minimum(logs, 700)).tolist()), float(2 * ndtr(-abs(log_ratio / error)))
        remarks.append("cannot be estimated" if math.isnan(log_ratio) else "shrunk" if math.isnan(p) else "")
        rows.append([item.label, against, *ratio, p_text(p), remarks[-1]])
        if math.isfinite(p):
            drawn[f"{item.label}, {against}"] = ratio
    if np.isnan(model.ratios[index, :, 0]).all():
        return [Text(f"The {arm} model gives no {kind.lower()} ratios.")]
    how = (
        "The intervals include the noise. Patients with unusual predictors weigh less, by a rule that ignores their"
        " outcome; if the model is of the wrong form, the ratios can differ from an unweighted fit's."
        if model.noisy
        else "They are maximum-likelihood estimates with Wald intervals; the model that predicts has a penalty besides."
    )
    blocks: list[Block] = [
        Text(f"{kind} ratios for {endpoint.event} in the {arm} model, each adjusted for the others. {how}"),
        Table(
            f"{endpoint.name}-ratios-{arm}", ["Predictor", "", f"{kind} ratio", "95% from", "to", "p", "Note"], rows, 3
        ),
    ]
    if "shrunk" in remarks:
        blocks.append(
            Notice(
                "A ratio marked shrunk is biased towards 1, and has no interval: there are too few patients to stand"
                " out of the noise. It shows how the model predicts, and must not be quoted as an effect. More"
                " patients, fewer predictors or a larger epsilon would give intervals."
            )
        )
    if "cannot be estimated" in remarks:
        blocks.append(
            Text(
                "A ratio cannot be estimated if its predictor is the same for everyone, repeats other predictors, or"
                " has a level (the reference, too) with no patients or with only one outcome."
            )
        )
    return [*blocks, _forest(drawn, kind, arm)] if 0 < len(drawn) <= _MOST_DRAWN else blocks


def _forest(estimates: Mapping[str, Estimate], kind: str, arm: str) -> Plot:
    ends = np.array(list(estimates.values()))
    least, greatest = np.clip([0.9 * min(0.5, ends.min()), 1.1 * max(2, ends.max())], 0.01, 100)
    with Chart(f"{kind} ratios with 95% intervals, {arm}.", inches=(7.5, 0.9 + 0.26 * len(estimates))) as chart:
        chart.intervals(estimates, [ARM_COLOURS[arm]] * len(estimates))
        chart.log_scale([0.01, 0.1, 0.2, 0.5, 1, 2, 5, 10, 100])
        chart.axes.axvline(1, color="black", linewidth=0.8)
        chart.axes.set(xlabel=f"{kind} ratio", xlim=(least, greatest))
    return chart.plot
