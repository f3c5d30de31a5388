"""The parts of a report that the table tasks share."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import ndtr

from rtfed.arrays import FloatArray
from rtfed.federation.protocol import Total
from rtfed.federation.task import F, M, Results, S
from rtfed.learners.encoding import Input, round_step
from rtfed.report.files import Cell
from rtfed.report.page import Block, Heading, Notice, Plot, Table, Text
from rtfed.report.plots import ARM_COLOURS, plot
from rtfed.schema.scores import Metric, Scores
from rtfed.scores.kaplan_meier import Z95
from rtfed.tabular import summary
from rtfed.tabular.endpoints import Model, suffix
from rtfed.tabular.settings import Columns, Endpoint, EndpointSettings

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_DRAWN = 40


@dataclass(frozen=True)
class Ratio:
    label: str
    against: str
    value: float
    """NaN if the patients cannot tell it."""
    low: float
    high: float
    p: float
    """With `low` and `high`, NaN if the value is shrunk."""


def shown_arms(results: Results[S, F, M]) -> list[str]:
    """Those whose findings are given. The first is the study's own."""
    return [arm for arm in ("private", "federated") if arm in results.models] or [next(iter(results.models))]


def patient_blocks(declared: Columns, patients: summary.Summary) -> list[Block]:
    """A paper's first table, and the same by centre if the study has that."""
    count, noise_sd = summary.patient_count(declared, patients.total), patients.total.noise_sd
    low, high = (round(max(count + side * Z95 * noise_sd, 0)) if noise_sd else None for side in (-1, 1))
    rows: list[list[Cell]] = [["Patients", round(max(count, 0)), low, high, None]]
    for estimate in summary.estimates(declared, patients.total):
        column, last = declared.columns[estimate.column], estimate.sd_or_count
        if estimate.level:
            label, bounds = f"{estimate.column}: {estimate.level} (%)", (0.0, 100.0)
            last = round(last) if math.isfinite(last) else last
        else:
            unit, bounds = f" ({column.unit})" if column.unit else "", column.range or (0, 1)
            label = f"{estimate.column}, mean{unit}"
        rows.append([label, *with_interval(estimate.value, estimate.half_width, *bounds), last])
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
        logs = (estimate + Z95 * np.array([0, -error, error])) * step / item.half_range
        value, low, high = map(float, np.exp(np.minimum(logs, 700)))
        ratios.append(Ratio(item.label, against, value, low, high, float(2 * ndtr(-abs(estimate / error)))))
    return ratios


def p_text(p: float) -> Cell:
    return None if math.isnan(p) else "< 0.001" if p < 0.001 else f"{p:.3f}"


def ratio_blocks(kind: str, endpoint: Endpoint, model: Model, index: int, arm: str) -> list[Block]:
    """`kind` is "Odds" or "Hazard". `index` is the endpoint's among the models of this `arm`."""
    ratios = ratios_of(endpoint.inputs, model.ratios[index])
    if not any(math.isfinite(ratio.value) for ratio in ratios):
        return [Text(f"The {arm} model gives no {kind.lower()} ratios.")]

    def remark(ratio: Ratio) -> str:
        return "cannot be estimated" if math.isnan(ratio.value) else "shrunk" if math.isnan(ratio.p) else ""

    rows = [
        [ratio.label, ratio.against, ratio.value, ratio.low, ratio.high, p_text(ratio.p), remark(ratio)]
        for ratio in ratios
    ]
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


def figure_text(scores: Scores, name: str, ending: str, decimals: int, *, interval: bool) -> Cell:
    """A score, with the interval that its `_se` gives."""
    if name + ending not in scores:
        return None
    value, error = scores[name + ending].value, scores.get(f"{name}_se{ending}")
    if not (interval and error):
        return f"{value:.{decimals}f}"
    low, high = (min(max(value + side * Z95 * error.value, 0), 1) for side in (-1, 1))
    return f"{value:.{decimals}f} ({low:.{decimals}f} to {high:.{decimals}f})"


def score_blocks(
    results: Results[S, F, Model], settings: EndpointSettings, figures: Mapping[str, tuple[str, int]]
) -> list[Block]:
    """`figures` gives each score's label and decimals, the metric first. Averaged scores have no interval here."""
    single = not results.held_out
    rows: list[list[Cell]] = []
    for index, endpoint in enumerate(settings.endpoints):
        for name, (label, decimals) in figures.items():
            ending = suffix(settings, index)
            cells = [figure_text(scores, name, ending, decimals, interval=single) for scores in results.scores.values()]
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
    arm = shown_arms(results)[0]
    scores, centres = results.scores[arm], results.models[arm].model.centre_names
    endings = [suffix(settings, index) for index in range(len(settings.endpoints))]
    by_centre = [
        [site, *(figure_text(scores, metric, f" at {site}{ending}", decimals, interval=True) for ending in endings)]
        for site in centres
    ]
    if any(any(row[1:]) for row in by_centre):
        headers = ["Centre", *(f"{label}, {endpoint.name}" for endpoint in settings.endpoints)]
        blocks.append(Table("scores-by-centre", headers, by_centre))
    return blocks


def left_out_blocks(model: Model, settings: EndpointSettings, metric: Metric) -> list[Block]:
    if not model.left_out_scores.size:
        return []
    rows: list[list[Cell]] = [
        [endpoint.name, site, *with_interval(value, Z95 * error, 0, 1)]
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


def with_interval(value: float, half_width: float, least: float, greatest: float) -> list[float]:
    """The value and the two ends, each held between `least` and `greatest`."""
    return [float(np.clip(value + side * half_width, least, greatest)) for side in (0, -1, 1)]


def _centre_cells(declared: Columns, total: Total) -> list[Cell]:
    def text(value: float, half_width: float, decimals: int) -> Cell:
        interval = f" ± {half_width:.{decimals}f}" if total.noise_sd else ""
        return None if math.isnan(value) else f"{value:z.{decimals}f}{interval}"

    patients = text(max(summary.patient_count(declared, total), 0), Z95 * total.noise_sd, 0)
    return [patients, *(text(found.value, found.half_width, 1) for found in summary.estimates(declared, total))]


def _forest(ratios: Sequence[Ratio], kind: str, arm: str) -> Plot:
    def draw(figure: "Figure") -> None:
        axes, rows = figure.subplots(), range(len(ratios))
        axes.hlines(rows, [ratio.low for ratio in ratios], [ratio.high for ratio in ratios], color=ARM_COLOURS[arm])
        axes.plot([ratio.value for ratio in ratios], rows, "s", color=ARM_COLOURS[arm])
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set_yticks(rows, [f"{ratio.label}, {ratio.against}" for ratio in ratios])
        axes.set(xscale="log", xlabel=f"{kind} ratio", ylim=(len(ratios) - 0.5, -0.5))
        ends = np.clip(
            [0.9 * min(0.5, *(ratio.low for ratio in ratios)), 1.1 * max(2, *(ratio.high for ratio in ratios))],
            0.01,
            100,
        )
        ticks = [tick for tick in (0.01, 0.1, 0.2, 0.5, 1, 2, 5, 10, 100) if ends[0] <= tick <= ends[1]]
        axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
        axes.set_xlim(*ends)
        axes.minorticks_off()

    return plot(draw, f"{kind} ratios with 95% intervals, {arm}.", inches=(7.5, 0.9 + 0.26 * len(ratios)))
