"""What survival adds to a study's report."""

import math
from collections.abc import Mapping

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.federation.task import Results
from rtfed.report.charts import Chart
from rtfed.report.files import Cell
from rtfed.report.page import Block, Heading, Notice, Table, Text
from rtfed.schema.scores import Scores, around
from rtfed.scores import kaplan_meier
from rtfed.scores.kaplan_meier import YEAR_DAYS
from rtfed.tabular import curve_pages, pages, patient_pages, score_pages, summary
from rtfed.tabular.models import Model, scores_of
from rtfed.tabular.rows import Row
from rtfed.tasks.survival.equation import model_blocks
from rtfed.tasks.survival.methods.hazard import Hazard, curve_counts
from rtfed.tasks.survival.methods.histogram import METRIC, RISK_GROUPS
from rtfed.tasks.survival.methods.svr import Svr
from rtfed.tasks.survival.model import TimeModel, time_models
from rtfed.tasks.survival.settings import Settings

_FIGURES = {
    METRIC.name: (METRIC.label, 3),
    "auc_at_median": ("AUC for the event by the median time", 3),
    "error_days": ("Mean error in days, of those with the event", 0),
}


def report(results: Results[Settings, Row, Model]) -> list[Block]:
    main_arm, model, settings = results.shown()
    shown, single = {arm: results.models[arm].model for arm in pages.shown_arms(results)}, not results.held_out
    blocks = [*patient_pages.study_blocks(results), *score_pages.score_blocks(results, settings, _FIGURES)]
    for index, method in enumerate(time_models(settings)):
        endpoint, regression = method.endpoint, method.regression
        scores = {arm: scores_of(results.scores[arm], settings, index) for arm in shown}
        name = f": {endpoint.name}" if len(settings.models) > 1 else ""
        blocks.append(Heading(f"Time to {endpoint.event}{name}"))
        if isinstance(regression, Hazard):
            blocks += _kaplan_meier(method, shown, index)
            for arm, fitted in shown.items():
                blocks += model_blocks(settings, fitted, index, arm, with_equation=arm == main_arm)
                if regression.by_centre:
                    blocks += _baselines(method, regression, fitted, index, arm)
                blocks += _proportional(method, fitted.proportional_p[index], scores[arm], arm, single=single)
        else:
            choices = {arm: fitted.model.choice[index] for arm, fitted in results.models.items()}
            blocks += _search(method, regression, choices)
        blocks += _calibration(method, scores[main_arm], main_arm, single=single)
    return [*blocks, *score_pages.left_out_blocks(model, settings, METRIC)]


def _kaplan_meier(method: TimeModel, models: Mapping[str, Model], index: int) -> list[Block]:
    settings, found = method.settings, {}
    for arm, model in models.items():
        grid = kaplan_meier.grid_days(settings.years, settings.horizon_years, noisy=model.noisy)
        if counts := curve_counts(model.curve[index], grid):
            stated = kaplan_meier.points_at(grid, settings.years)
            found[arm] = grid, kaplan_meier.reported(counts.value, stated, counts.noise_sd)
    if not found:
        return []
    name = method.endpoint.name
    return [
        Text(
            f"A proportional-hazards model of {method.endpoint.time}, with a baseline that is constant over each of"
            f" {settings.intervals} intervals, fitted on {pages.fitted_on(settings)}."
        ),
        curve_pages.curve_plot(found, {}),
        *(curve_pages.curve_table(f"{name}-survival-{arm}", {arm: found[arm]}, settings.years) for arm in found),
    ]


def _baselines(method: TimeModel, hazard: Hazard, model: Model, index: int, arm: str) -> list[Block]:
    if model.noisy:
        return [Notice("With noise, all centres share one baseline hazard. These ratios are not stratified by centre.")]
    years = np.array(method.settings.years)
    _, *by_centre = summary.reported(method.settings, model)
    rows: list[list[Cell]] = []
    for site, baseline, (_, figures) in zip(model.centre_names, model.baselines[index], by_centre, strict=False):
        survival = hazard.intervals.survival(baseline, np.zeros(()), years * YEAR_DAYS)
        # A baseline rests on its centre's events, so it is hidden where their number is.
        is_hidden = any(math.isnan(found.value) for found in figures if found.column == method.endpoint.event)
        rows.append([site, *(None if is_hidden else 100 * float(share) for share in survival)])
    return [
        Text(
            "These ratios are stratified by centre. Below is the percentage without the event that each centre's own"
            " baseline gives the same average patient. Predictions use the centres' baselines pooled."
        ),
        Table(f"{method.endpoint.name}-baselines-{arm}", ["Centre", *(f"{at:g} y" for at in years)], rows, decimals=1),
    ]


def _proportional(method: TimeModel, p: FloatArray, scores: Scores, arm: str, *, single: bool) -> list[Block]:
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
        if score := scores.get(f"log_ratio_{period}"):
            ratio, *ends = map(math.exp, around(score.value, score.error or 0))
            periods.append([period, ratio, *(ends if single else (None, None))])
    if len(periods) < 2:
        return [Text(f"The {arm} model has too few events, or too much noise, for a check of proportional hazards.")]
    text = (
        "Are the hazards proportional? Noise leaves only a rough check: among the patients scored, the higher-risk"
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


def _calibration(method: TimeModel, scores: Scores, arm: str, *, single: bool) -> list[Block]:
    years, groups = method.settings.years, ("all", *RISK_GROUPS)
    percents = np.full((len(groups), len(years), 4), np.nan)  # Predicted, observed, and the ends of its interval.
    rows: list[list[Cell]] = []
    for group, of_group in zip(groups, percents, strict=True):
        curve = scores[f"patients/{group}"].curve if f"patients/{group}" in scores else ()
        for stated, point, values in zip(years, curve, of_group, strict=False):
            if point:
                values[:] = 100 * np.array([point.x, point.y, point.low, point.high], float)
                rows.append([group, f"{stated:g}", *values[: 4 if single else 2].tolist()])
    if not rows:
        return [Text("The patients are too few, or the noise too great, to check the predicted survival.")]
    predicted, observed, _, _ = percents.transpose(2, 0, 1)
    with Chart(f"Predicted against actual survival of the patients scored, in the {arm} model.") as chart:
        left, right = chart.panels(2)
        left.plot([0, *years], [100, *observed[0]], "ko-", label="Kaplan-Meier", markersize=4)
        left.plot([0, *years], [100, *predicted[0]], "o--", label="predicted", markersize=4)
        right.plot(predicted[1:], observed[1:], "o-", markersize=4)
        right.plot([0, 100], [0, 100], "k:", linewidth=0.8)
        left.set(title="All patients scored", xlabel="Years", ylabel="Without the event (%)", ylim=(0, 102))
        right.set(title="In three groups of risk", xlabel="Predicted (%)", ylabel="Kaplan-Meier (%)")
        left.legend()
        right.legend([f"{stated:g} y" for stated in years])
    headers = ["Risk", "Years", "Predicted (%)", "Kaplan-Meier (%)", "95% from", "to"][: len(rows[0])]
    return [chart.plot, Table(f"{method.endpoint.name}-calibration", headers, rows, decimals=1)]
