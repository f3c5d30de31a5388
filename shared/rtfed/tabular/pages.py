"""The parts of a report that the table tasks share."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from rtfed.arrays import FloatArray
from rtfed.federation.protocol import Total
from rtfed.federation.task import F, M, Results, S
from rtfed.learners.encoding import Input, round_step
from rtfed.report.charts import ARM_COLOURS, Chart
from rtfed.report.files import Cell
from rtfed.report.page import Block, Heading, Notice, Plot, Table, Text
from rtfed.schema.scores import Z95, Estimate, Metric, Score, around
from rtfed.tabular import summary
from rtfed.tabular.endpoints import Model, scores_of
from rtfed.tabular.settings import Columns, Endpoint, EndpointSettings

_MOST_DRAWN = 40


@dataclass(frozen=True)
class Ratio:
    label: str
    against: str
    estimate: Estimate
    """NaN if the patients cannot tell it."""
    p: float
    """Like the interval, NaN if the value is shrunk."""


def shown_arms(results: Results[S, F, M]) -> list[str]:
    """Those whose findings are given. The first is the study's own."""
    return [arm for arm in ("private", "federated") if arm in results.models] or [results.shown()[0]]


def patient_blocks(declared: Columns, patients: summary.Summary) -> list[Block]:
    """A paper's first table, and the same by centre if the study has that."""
    count, noise_sd = summary.patient_count(declared, patients.total), patients.total.noise_sd
    low, high = map(round, around(count, noise_sd, 0)[1:]) if noise_sd else (None, None)
    rows: list[list[Cell]] = [["Patients", round(max(count, 0)), low, high, None]]
    for estimate in summary.estimates(declared, patients.total):
        column, last = declared.columns[estimate.column], estimate.sd_or_count
        if estimate.level:
            label, bounds = f"{estimate.column}: {estimate.level} (%)", (0.0, 100.0)
            last = round(last) if math.isfinite(last) else last
        else:
            unit, bounds = f" ({column.unit})" if column.unit else "", column.range or (0, 1)
            label = f"{estimate.column}, mean{unit}"
        rows.append([label, *around(estimate.value, estimate.error, *bounds), last])
    text = "All eligible patients, held out or not."
    if fills := {name: column.fill for name, column in declared.columns.items() if column.fill is not None}:
        filled = ", ".join(f"{name} = {fill}".removesuffix(".0") for name, fill in fills.items())
        text += f" The study fills in missing values before they are counted: {filled}."
    if patients.noisy:
        text += " Every figure carries noise, which the intervals include; a dash marks one that is lost in it."
    table = Table("patients", ["", "Value", "95% from", "to", "SD or count"], rows, decimals=1)
    blocks: list[Block] = [Heading("The patients"), Text(text), table]
    if len(patients.centre_names) > 1:
        columns = [[row[0] for row in rows], *(_centre_cells(declared, total) for total in patients.by_centre)]
        blocks += [
            Heading("By centre"),
            Text("Means and percentages, with their 95% intervals." if patients.noisy else "Means and percentages."),
            Table("centres", ["", *patients.centre_names], list(zip(*columns, strict=True))),
        ]
    return blocks


def ratios_of(inputs: Sequence[Input], estimates: FloatArray) -> list[Ratio]:
    ratios = []
    for item, (estimate, error) in zip(inputs, estimates, strict=False):
        step = 1.0 if item.level else round_step(item.half_range)
        against = f"against {item.reference}" if item.level else f"per {step:g} {item.unit}".strip()
        logs = np.array(around(estimate, error))
        ratio = Estimate(*np.exp(np.minimum(logs * step / item.half_range, 700)).tolist())
        ratios.append(Ratio(item.label, against, ratio, float(2 * ndtr(-abs(estimate / error)))))
    return ratios


def p_text(p: float) -> Cell:
    return None if math.isnan(p) else "< 0.001" if p < 0.001 else f"{p:.3f}"


def ratio_blocks(kind: str, endpoint: Endpoint, model: Model, index: int, arm: str) -> list[Block]:
    """`kind` is "Odds" or "Hazard". `index` is the endpoint's among the models of this `arm`."""
    ratios = ratios_of(endpoint.inputs, model.ratios[index])
    if not any(math.isfinite(ratio.estimate.value) for ratio in ratios):
        return [Text(f"The {arm} model gives no {kind.lower()} ratios.")]

    def remark(ratio: Ratio) -> str:
        return "cannot be estimated" if math.isnan(ratio.estimate.value) else "shrunk" if math.isnan(ratio.p) else ""

    rows = [[ratio.label, ratio.against, *ratio.estimate, p_text(ratio.p), remark(ratio)] for ratio in ratios]
    remarks = set(map(remark, ratios))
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
    drawn = [ratio for ratio in ratios if math.isfinite(ratio.p)]
    return [*blocks, _forest(drawn, kind, arm)] if 0 < len(drawn) <= _MOST_DRAWN else blocks


def _score_text(score: Score | None, decimals: int, *, interval: bool = True) -> Cell:
    if score is None:
        return None
    if score.error is None or not interval:
        return f"{score.value:.{decimals}f}"
    return "{0:.{3}f} ({1:.{3}f} to {2:.{3}f})".format(*around(score.value, score.error, 0, 1), decimals)


def score_blocks(
    results: Results[S, F, Model], settings: EndpointSettings, figures: Mapping[str, tuple[str, int]]
) -> list[Block]:
    """`figures` gives each score's label and decimals, the metric first. Averaged scores have no interval here."""
    single = not results.held_out
    rows: list[list[Cell]] = []
    for index, endpoint in enumerate(settings.endpoints):
        by_arm = [scores_of(scores, settings, index) for scores in results.scores.values()]
        for name, (label, decimals) in figures.items():
            cells = [_score_text(scores.get(name), decimals, interval=single) for scores in by_arm]
            if any(cells):
                rows.append([endpoint.name, endpoint.event, label, *cells])
    if not rows:
        return [Heading("On held-out patients"), Text("Too few patients were held out for any score.")]
    note = "In brackets are 95% intervals, for the chance in the held-out patients and in any noise." if single else ""
    if any(score.noise_sd > 0 for scores in results.scores.values() for score in scores.values()):
        note += " With noise the risks are summed in a few groups, and what that hides of the ranking is estimated."
    blocks: list[Block] = [Heading("On held-out patients")]
    if note:
        blocks.append(Text(note))
    blocks.append(Table("models", ["Model", "Endpoint", "Score", *results.scores], rows))
    metric, (label, decimals) = next(iter(figures.items()))
    arm, model, _ = results.shown()
    by_model = [scores_of(results.scores[arm], settings, index) for index in range(len(settings.endpoints))]
    by_centre = [
        [site, *(_score_text(scores.get(f"{metric} at {site}"), decimals) for scores in by_model)]
        for site in model.centre_names
    ]
    if any(any(row[1:]) for row in by_centre):
        headers = ["Centre", *(f"{label}, {endpoint.name}" for endpoint in settings.endpoints)]
        blocks.append(Table("scores-by-centre", headers, by_centre))
    return blocks


def left_out_blocks(model: Model, settings: EndpointSettings, metric: Metric) -> list[Block]:
    if not model.left_out_scores.size:
        return []
    rows: list[list[Cell]] = [
        [endpoint.name, site, *around(value, error, 0, 1)]
        for endpoint, scores in zip(settings.endpoints, model.left_out_scores, strict=True)
        for site, (value, error) in zip(model.centre_names, scores, strict=False)
    ]
    done, sites = model.left_out_scores.shape[1], len(model.centre_names)
    some = f" leave_one_site_out allows for only {done} of the {sites} sites." if done < sites else ""
    return [
        Heading("Leaving one site out"),
        Text(f"Each site's patients, all of them, score a model that was fitted at the other sites.{some}"),
        Table("left-out-sites", ["Model", "Site", metric.label, "95% from", "to"], rows, metric.decimals),
    ]


def fitted_on(settings: EndpointSettings) -> str:
    return "all patients" if settings.final_fit else "the training patients"


def _centre_cells(declared: Columns, total: Total) -> list[Cell]:
    def text(value: float, error: float, decimals: int) -> Cell:
        interval = f" ± {Z95 * error:.{decimals}f}" if total.noise_sd else ""
        return None if math.isnan(value) else f"{value:z.{decimals}f}{interval}"

    patients = text(max(summary.patient_count(declared, total), 0), total.noise_sd, 0)
    return [patients, *(text(found.value, found.error, 1) for found in summary.estimates(declared, total))]


def _forest(ratios: Sequence[Ratio], kind: str, arm: str) -> Plot:
    estimates = {f"{ratio.label}, {ratio.against}": ratio.estimate for ratio in ratios}
    ends = np.array(list(estimates.values()))
    least, greatest = np.clip([0.9 * min(0.5, ends.min()), 1.1 * max(2, ends.max())], 0.01, 100)
    with Chart(f"{kind} ratios with 95% intervals, {arm}.", inches=(7.5, 0.9 + 0.26 * len(ratios))) as chart:
        chart.intervals(estimates, [ARM_COLOURS[arm]] * len(estimates))
        chart.log_scale([0.01, 0.1, 0.2, 0.5, 1, 2, 5, 10, 100])
        chart.axes.axvline(1, color="black", linewidth=0.8)
        chart.axes.set(xlabel=f"{kind} ratio", xlim=(least, greatest))
    return chart.plot
