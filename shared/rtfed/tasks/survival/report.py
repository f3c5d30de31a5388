"""What survival adds to a study's report."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.federation.task import Results
from rtfed.report.files import Cell
from rtfed.report.page import Block, Heading, Notice, Table, Text
from rtfed.report.plots import ARM_COLOURS, plot
from rtfed.schema.scores import Scores
from rtfed.scores import kaplan_meier
from rtfed.scores.kaplan_meier import YEAR_DAYS, Z95
from rtfed.tabular import curves, pages
from rtfed.tabular.endpoints import Model, suffix
from rtfed.tabular.rows import Row
from rtfed.tasks.survival.methods.hazard import Hazard, curve_counts
from rtfed.tasks.survival.methods.histogram import METRIC, RISK_GROUPS
from rtfed.tasks.survival.methods.svr import Svr
from rtfed.tasks.survival.model import TimeModel, time_models
from rtfed.tasks.survival.settings import Settings

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FIGURES = {
    METRIC.name: (METRIC.label, 3),
    "auc_at_median": ("AUC for the event by the median time", 3),
    "error_days": ("Mean error in days, of those with the event", 0),
}


def report(results: Results[Settings, Row, Model]) -> list[Block]:
    arms = pages.shown_arms(results)
    model, settings = results.models[arms[0]].model, results.models[arms[0]].settings
    shown, single = {arm: results.models[arm].model for arm in arms}, not results.held_out
    blocks = [*pages.patient_blocks(settings, model), *pages.score_blocks(results, settings, _FIGURES)]
    for index, method in enumerate(time_models(settings)):
        endpoint, regression, ending = method.endpoint, method.regression, suffix(settings, index)
        name = f": {endpoint.name}" if len(settings.models) > 1 else ""
        blocks.append(Heading(f"Time to {endpoint.event}{name}"))
        if isinstance(regression, Hazard):
            blocks += _kaplan_meier(method, shown, index)
            for arm, fitted in shown.items():
                blocks += pages.ratio_blocks("Hazard", endpoint, fitted, index, arm)
                if regression.design.by_centre:
                    blocks += _baselines(method, regression, fitted, index, arm)
                p = fitted.proportional_p[index]
                blocks += _proportional(method, p, results.scores[arm], ending, arm, single=single)
        else:
            choices = {arm: fitted.model.choice[index] for arm, fitted in results.models.items()}
            blocks += _search(method, regression, choices)
        blocks += _calibration(method, results.scores, ending, arms[0], single=single)
    return [*blocks, *pages.left_out_blocks(model, settings, METRIC)]


def _kaplan_meier(method: TimeModel, models: Mapping[str, Model], index: int) -> list[Block]:
    settings, found = method.settings, {}
    for arm, model in models.items():
        grid = curves.grid_days(settings.years, settings.horizon_years, noisy=model.noisy)
        if counts := curve_counts(model.curve[index], grid):
            found[arm] = grid, kaplan_meier.curve(counts.value, counts.noise_sd)

    def draw(figure: "Figure") -> None:
        axes = figure.subplots()
        for arm, (grid, curve) in found.items():
            curves.draw_curve(axes, grid, curve, arm, ARM_COLOURS[arm])
        axes.legend()

    if not found:
        return []
    name = method.endpoint.name
    return [
        Text(
            f"A proportional-hazards model of {method.endpoint.time}, with a baseline that is constant over each of"
            f" {settings.intervals} intervals, fitted on {pages.fitted_on(settings)}."
        ),
        plot(draw, "Their Kaplan-Meier curve with its 95% band. It ends where too few are left, or lost in the noise."),
        *(
            curves.curve_table(f"{name}-survival-{arm}", grid, {arm: curve}, settings.years)
            for arm, (grid, curve) in found.items()
        ),
    ]


def _baselines(method: TimeModel, hazard: Hazard, model: Model, index: int, arm: str) -> list[Block]:
    if model.noisy:
        return [Notice("With noise, all centres share one baseline hazard. These ratios are not stratified by centre.")]
    years = np.array(method.settings.years)
    rows: list[list[Cell]] = [
        [site, *map(float, 100 * hazard.intervals.survival(baseline, np.zeros(()), years * YEAR_DAYS))]
        for site, baseline in zip(model.centre_names, model.baselines[index], strict=False)
    ]
    return [
        Text(
            "These ratios are stratified by centre. Below is the percentage without the event that each centre's own"
            " baseline gives the same average patient. Predictions use the centres' baselines pooled."
        ),
        Table(f"{method.endpoint.name}-baselines-{arm}", ["Centre", *(f"{at:g} y" for at in years)], rows, decimals=1),
    ]


def _proportional(
    method: TimeModel, p: FloatArray, scores: Scores, ending: str, arm: str, *, single: bool
) -> list[Block]:
    name = f"{method.endpoint.name}-proportional-hazards-{arm}"
    if np.isfinite(p).any():
        labels = [*(item.label for item in method.endpoint.inputs), "All together"]
        rows = [[label, pages.p_text(float(value))] for label, value in zip(labels, p, strict=False)]
        text = (
            "Are the hazards proportional? A small p says that a ratio drifts with time (Grambsch and Therneau's test)."
        )
        return [Text(text), Table(name, ["Predictor", "p"], rows)]
    periods: list[list[Cell]] = []
    for period in ("early", "late"):
        if (score := scores.get(f"log_ratio_{period}{ending}")) and (error := scores[f"log_ratio_{period}_se{ending}"]):
            ends = [math.exp(score.value + side * Z95 * error.value) if single else None for side in (-1, 1)]
            periods.append([period, math.exp(score.value), *ends])
    if len(periods) < 2:
        return [Text(f"The {arm} model has too few events, or too much noise, for a check of proportional hazards.")]
    text = (
        "Are the hazards proportional? Noise leaves only a rough check: among the held-out patients, the higher-risk"
        " group's hazard over the lower's should be about the same for the early half of the events as for the late."
    )
    return [Text(text), Table(name, ["Events", "Hazard ratio", "95% from", "to"], periods)]


def _search(method: TimeModel, svr: Svr, choices: Mapping[str, FloatArray]) -> list[Block]:
    rows: list[list[Cell]] = []
    for arm, choice in choices.items():
        if np.isfinite(choice).any():
            found = svr.choice_layout.unpack(choice[np.isfinite(choice)])
            kept = ", ".join(item.label for item, used in zip(method.endpoint.inputs, found.kept, strict=True) if used)
            rows.append([arm, round(float(found.error_days)), *map(float, (found.c, found.epsilon, found.gamma)), kept])
    blocks: list[Block] = [
        Text(
            f"A support-vector regression of {method.endpoint.time}, fitted on those of"
            f" {pages.fitted_on(method.settings)} who had the event. Where some were censored, it predicts too short a"
            " time. With noise there is no search, and every predictor is used."
        )
    ]
    if rows:
        headers = ["Arm", "Leave-one-out error (days)", "C", "Epsilon (SD)", "Gamma", "Predictors"]
        blocks += [
            Table(f"{method.endpoint.name}-search", headers, rows, decimals=3),
            Notice(
                "The genetic search chose by its leave-one-out errors, so they flatter it. Quote the held-out error."
            ),
        ]
    return blocks


def _calibration(
    method: TimeModel, by_arm: Mapping[str, Scores], ending: str, shown: str, *, single: bool
) -> list[Block]:
    years = method.settings.years

    def percent(arm: str, kind: str, group: str) -> list[float]:
        found = (by_arm[arm].get(f"{kind}/{group}/{stated:g}{ending}") for stated in years)
        return [100 * score.value if score else math.nan for score in found]

    kinds = ("predicted", "observed", "low", "high") if single else ("predicted", "observed")
    rows: list[list[Cell]] = [
        [group, f"{stated:g}", *values]
        for group in ("all", *RISK_GROUPS)
        for stated, *values in zip(years, *(percent(shown, kind, group) for kind in kinds), strict=True)
        if math.isfinite(values[0])
    ]
    if not rows:
        return [Text("Too few patients were held out to check the predicted survival.")]

    def draw(figure: "Figure") -> None:
        left, right = figure.subplots(1, 2)
        for kind, style, label in (("observed", "ko-", "Kaplan-Meier"), ("predicted", "o--", "predicted")):
            left.plot([0, *years], [100, *percent(shown, kind, "all")], style, label=label, markersize=4)
        for column, stated in enumerate(years):
            points = ([percent(shown, kind, group)[column] for group in RISK_GROUPS] for kind in kinds[:2])
            right.plot(*points, "o-", label=f"{stated:g} y", markersize=4)
        right.plot([0, 100], [0, 100], "k:", linewidth=0.8)
        left.set(title="All held-out patients", xlabel="Years", ylabel="Without the event (%)", ylim=(0, 102))
        right.set(title="In three groups of risk", xlabel="Predicted (%)", ylabel="Kaplan-Meier (%)")
        left.legend()
        right.legend()

    headers = ["Risk", "Years", "Predicted (%)", "Kaplan-Meier (%)", "95% from", "to"][: 2 + len(kinds)]
    return [
        plot(draw, f"Predicted against actual survival of the held-out patients, in the {shown} model."),
        Table(f"{method.endpoint.name}-calibration", headers, rows, decimals=1),
    ]
