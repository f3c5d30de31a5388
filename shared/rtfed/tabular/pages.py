"""The parts of a report that the table tasks share."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import ndtr

from rtfed.arrays import FloatArray
from rtfed.federation.task import M, Results, S
from rtfed.learners.encoding import round_step
from rtfed.privacy.release import F
from rtfed.report import cells
from rtfed.report.charts import ARM_COLOURS, Chart
from rtfed.report.files import Cell
from rtfed.report.page import Block, Heading, Notice, Plot, Table, Text
from rtfed.schema.scores import Z95, Estimate, Metric, Score, around
from rtfed.scores.kaplan_meier import YEAR_DAYS, Curve, median_days, points_at
from rtfed.tabular import summary
from rtfed.tabular.endpoints import Model, scores_of
from rtfed.tabular.settings import Columns, EndpointSettings

_MOST_DRAWN = 40
_FEWEST_STEPS = 20
_BOUNDS = {"observed_over_expected": (0, math.inf), "calibration_slope": (-math.inf, math.inf)}
"""The other scores that have intervals lie within 0 to 1."""
_ON_ALL = (
    "A linear or hazard model that was not chosen from several is scored on all patients: the held-out ones as they"
    " are, and each training patient as if left out of the fit, which corrects for optimism. Other models, and an"
    " evaluation, have only the held-out patients."
)
_CURVES_CAPTION = (
    "Kaplan-Meier curves with 95% bands. Each ends where too few are left, or are lost in the noise. Without noise,"
    " at least five events lie between two points that differ."
)

TimedCurves = Mapping[str, tuple[FloatArray, Curve]]
"""By label, each with its grid of days."""


def shown_arms(results: Results[S, F, M]) -> list[str]:
    """Those whose findings are given. The first is the study's own."""
    return [arm for arm in ("private", "federated") if arm in results.models] or [results.shown()[0]]


def patient_blocks(declared: Columns, patients: summary.Summary) -> list[Block]:
    """A paper's first table, and the same by centre if the study has that."""
    (count, estimates), *by_centre = summary.reported(declared, patients)
    noise_sd = patients.total.noise_sd
    low, high = map(round, around(max(count, 0), noise_sd, 0)[1:]) if noise_sd else (None, None)
    rows: list[list[Cell]] = [["Patients", None if math.isnan(count) else round(max(count, 0)), low, high, None]]
    for estimate in estimates:
        column, last = declared.columns[estimate.column], estimate.sd_or_count
        if estimate.level:
            label, bounds = f"{estimate.column}: {estimate.level} (%)", (0.0, 100.0)
            last = round(last) if math.isfinite(last) else last
        else:
            unit, bounds = f" ({column.unit})" if column.unit else "", column.range or (0, 1)
            label = f"{estimate.column}, mean{unit}"
        rows.append([label, estimate.value, *around(estimate.value, estimate.error, *bounds)[1:], last])
    text = "All eligible patients, held out or not."
    if fills := {name: column.fill for name, column in declared.columns.items() if column.fill is not None}:
        filled = ", ".join(f"{name} = {fill}".removesuffix(".0") for name, fill in fills.items())
        text += f" The study fills in missing values before they are counted: {filled}."
    if patients.noisy:
        text += " Every figure carries noise, which the intervals include; a dash marks one that is lost in it."
    else:
        text += f" {cells.NOTE}"
    table = Table("patients", ["", "Value", "95% from", "to", "SD or count"], rows, decimals=1)
    blocks: list[Block] = [Heading("The patients"), Text(text), table]
    if len(patients.centre_names) > 1:
        columns = [[row[0] for row in rows]]
        columns += [
            _centre_cells(*own, total.noise_sd) for own, total in zip(by_centre, patients.by_centre, strict=True)
        ]
        blocks += [
            Heading("By centre"),
            Text("Means and percentages, with their 95% intervals." if patients.noisy else "Means and percentages."),
            Table("centres", ["", *patients.centre_names], list(zip(*columns, strict=True))),
        ]
    return blocks


def p_text(p: float) -> Cell:
    return None if math.isnan(p) else "< 0.001" if p < 0.001 else f"{p:.3f}"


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


def _score_text(score: Score | None, decimals: int, *, interval: bool = True, name: str = "") -> Cell:
    if score is None:
        return None
    if score.error is None or not interval:
        return f"{score.value:.{decimals}f}"
    estimate = around(score.value, score.error, *_BOUNDS.get(name, (0, 1)))
    return "{0:.{3}f} ({1:.{3}f} to {2:.{3}f})".format(*estimate, decimals)


def curve_plot(curves: TimedCurves, dashed: TimedCurves, remark: str = "") -> Plot:
    """Kaplan-Meier curves in their bands. One that is known only at some points is not drawn in steps."""
    with Chart(f"{_CURVES_CAPTION} {remark}".strip()) as chart:
        for number, (label, (grid, curve)) in enumerate(curves.items()):
            shown, colour = np.isfinite(curve.survival), ARM_COLOURS.get(label, f"C{number}")
            years, survival, low, high = (
                part[shown] for part in (grid / YEAR_DAYS, curve.survival, curve.low, curve.high)
            )
            if len(grid) > _FEWEST_STEPS and shown[: shown.sum()].all():
                chart.axes.step(years, survival, where="post", color=colour, label=label)
                chart.axes.fill_between(years, low, high, step="post", color=colour, alpha=0.18, lw=0)
            else:
                chart.axes.plot(years, survival, ".-", color=colour, label=label)
                chart.axes.fill_between(years, low, high, color=colour, alpha=0.18, lw=0)
            if label in dashed:
                days, other = dashed[label]
                chart.axes.step(days / YEAR_DAYS, other.survival, "--", where="post", color=colour)
        chart.axes.set(xlabel="Years", ylabel="Share without the event", ylim=(0, 1.02))
        chart.axes.legend()
    return chart.plot


def curve_table(name: str, curves: TimedCurves, years: Sequence[float]) -> Table:
    rows: list[list[Cell]] = []
    for label, (grid, curve) in curves.items():
        for stated, point in zip(years, points_at(grid, years), strict=True):
            at_risk = round(curve.at_risk[point]) if np.isfinite(curve.at_risk[point]) else None
            shares = (100 * float(values[point]) for values in (curve.survival, curve.low, curve.high))
            rows.append([label, f"Without the event at {stated:g} y (%)", *shares, at_risk])
        medians = (median_days(values, grid) * 12 / YEAR_DAYS for values in (curve.survival, curve.low, curve.high))
        rows.append([label, "Median (months)", *medians, None])
    return Table(name, ["Patients", "", "Estimate", "95% from", "to", "At risk just before"], rows, decimals=1)


def score_blocks(
    results: Results[S, F, Model], settings: EndpointSettings, figures: Mapping[str, tuple[str, int]]
) -> list[Block]:
    """`figures` gives each score's label and decimals, the metric first. Averaged scores have no interval here."""
    single = not results.held_out
    rows: list[list[Cell]] = []
    for index, endpoint in enumerate(settings.endpoints):
        by_arm = [scores_of(scores, settings, index) for scores in results.scores.values()]
        for name, (label, decimals) in figures.items():
            texts = [_score_text(scores.get(name), decimals, interval=single, name=name) for scores in by_arm]
            if any(texts):
                rows.append([endpoint.name, endpoint.event, label, *texts])
    blocks: list[Block] = [Heading("How well it predicts" if single else "On held-out patients")]
    if not rows:
        return [*blocks, Text("The patients are too few for any score, or it is lost in the noise.")]
    if single:
        blocks.append(
            Text(f"{_ON_ALL} In brackets are 95% intervals, for the chance in the patients and in any noise.")
        )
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


def _centre_cells(count: float, estimates: Sequence[summary.Statistic], noise_sd: float) -> list[Cell]:
    def text(value: float, error: float, decimals: int) -> Cell:
        interval = f" ± {Z95 * error:.{decimals}f}" if noise_sd else ""
        return None if math.isnan(value) else f"{value:z.{decimals}f}{interval}"

    return [text(max(count, 0), noise_sd, 0), *(text(found.value, found.error, 1) for found in estimates)]


def _forest(estimates: Mapping[str, Estimate], kind: str, arm: str) -> Plot:
    ends = np.array(list(estimates.values()))
    least, greatest = np.clip([0.9 * min(0.5, ends.min()), 1.1 * max(2, ends.max())], 0.01, 100)
    with Chart(f"{kind} ratios with 95% intervals, {arm}.", inches=(7.5, 0.9 + 0.26 * len(estimates))) as chart:
        chart.intervals(estimates, [ARM_COLOURS[arm]] * len(estimates))
        chart.log_scale([0.01, 0.1, 0.2, 0.5, 1, 2, 5, 10, 100])
        chart.axes.axvline(1, color="black", linewidth=0.8)
        chart.axes.set(xlabel=f"{kind} ratio", xlim=(least, greatest))
    return chart.plot
