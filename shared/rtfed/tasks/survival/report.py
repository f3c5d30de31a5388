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
from rtfed.scores import calibration, decision, incidence, kaplan_meier
from rtfed.scores.kaplan_meier import EVENT, YEAR_DAYS, Band
from rtfed.tabular import curve_pages, pages, patient_pages, score_pages, summary
from rtfed.tabular.decision_pages import decision_blocks
from rtfed.tabular.models import Model, scores_of, with_weights
from rtfed.tabular.rows import Row
from rtfed.tabular.times import Counting
from rtfed.tasks.survival.equation import model_blocks
from rtfed.tasks.survival.limits import in_years, limit_blocks
from rtfed.tasks.survival.methods.hazard import Hazard
from rtfed.tasks.survival.methods.histogram import METRIC, RISK_GROUPS, auc_name
from rtfed.tasks.survival.methods.svr import Svr
from rtfed.tasks.survival.methods.validation import at_time
from rtfed.tasks.survival.model import TimeModel, time_models
from rtfed.tasks.survival.settings import Settings


def report(results: Results[Settings, Row, Model]) -> list[Block]:
    _, _, settings = results.shown()
    blocks = [
        *patient_pages.study_blocks(results),
        *score_pages.score_blocks(results, settings, _figures(settings)),
    ]
    for index, method in enumerate(time_models(settings)):
        event, name = method.causes[0], f" ({method.endpoint.name})" if len(settings.models) > 1 else ""
        model_itself = [Heading(f"The model of {event}{name}"), *_model(results, method, index)]
        checks = [Heading(f"Are the predictions of {event} right?{name}"), *_validation(results, method, index)]
        if results.evaluation:
            model_itself.insert(1, Text("Its equation and ratios are from the study that developed it."))
            blocks += [*checks, *model_itself]
        else:
            observed = _observed(results, method, index) if isinstance(method.regression, Hazard) else []
            blocks += [Heading(f"Time to {event}{name}"), *observed] if observed else []
            blocks += [*model_itself, *checks]
    return [*blocks, *score_pages.sites_left_out(results, settings, METRIC)]


def _model(results: Results[Settings, Row, Model], method: TimeModel, index: int) -> list[Block]:
    main_arm, model, settings = results.shown()
    if isinstance(regression := method.regression, Svr):
        return _search(method, regression, {arm: fitted.model.choice[index] for arm, fitted in results.models.items()})
    _, weights = with_weights(time_models(settings), model.weights)[index]
    blocks = limit_blocks(regression, weights, settings, f"The {main_arm} model")
    for arm in pages.shown_arms(results):
        fitted, scores = results.models[arm].model, scores_of(results.scores[arm], settings, index)
        blocks += model_blocks(settings, fitted, index, arm, with_equation=arm == main_arm)
        if not score_pages.is_external(results, index):
            blocks += _baselines(method, regression, fitted, index, arm) if regression.by_centre else []
            blocks += _proportional(method, fitted.proportional_p[index], scores, arm, single=not results.held_out)
    return blocks


def _validation(results: Results[Settings, Row, Model], method: TimeModel, index: int) -> list[Block]:
    """Calibration, and the decision curve."""
    (main_arm, _, settings), single = results.shown(), not results.held_out
    by_arm = {arm: scores_of(results.scores[arm], settings, index) for arm in (main_arm, *results.scores)}
    by_arm = {arm: {} if score_pages.rests_on_too_few(results, scores) else scores for arm, scores in by_arm.items()}
    blocks = _calibration(method, by_arm[main_arm], main_arm, single=single)
    return blocks + _decision(method, by_arm, single=single) if isinstance(method.regression, Hazard) else blocks


def _figures(settings: Settings) -> dict[str, tuple[str, int]]:
    return {
        METRIC.name: (METRIC.label, 3),
        **{auc_name(stated): (f"AUC for the event by {in_years(stated)}", 3) for stated in settings.years},
        "auc_at_median": ("AUC for the event by the median time", 3),
        calibration.SLOPE: ("Calibration slope", 2),
        calibration.INTERCEPT: ("Calibration intercept", 2),
        calibration.RATIO: ("Observed over expected events", 2),
        "error_days": ("Mean error in days, of those with the event", 0),
    }


def _observed(results: Results[Settings, Row, Model], method: TimeModel, index: int) -> list[Block]:
    """The curves and the follow-up of the patients that each arm's model was fitted on."""
    settings, name = method.settings, method.endpoint.name
    survival: dict[str, tuple[FloatArray, Band]] = {}
    incidences: dict[str, dict[str, tuple[FloatArray, Band]]] = {}
    follow_up = {}
    refitted = settings.final_fit and not method.endpoint.is_fixed
    share = 1 - results.study.held_out if results.study and not refitted else 1
    for arm in pages.shown_arms(results):
        model = results.models[arm].model
        counting = Counting(settings, method.ending, noisy=model.noisy)
        if not (stored := counting.stored(model.curve[index])):
            continue
        grid, (counts, sd) = stored[0], (stored[1].value, stored[1].noise_sd)
        stated = kaplan_meier.points_at(grid, settings.years)
        patients = share * max(summary.patient_count(settings, model.total), 0) if sd else math.inf
        survival[arm] = grid, kaplan_meier.reported(counts, stated, sd, patients=patients)
        incidences[arm] = {
            label: (grid, incidence.reported(counts, cause, stated, sd, patients=patients))
            for cause, label in enumerate(method.causes, EVENT)
        }
        follow_up[arm] = kaplan_meier.median_follow_up_days(counts, grid, sd)
    if not survival:
        return []
    fitted_how = (
        f"of {method.endpoint.time}, with a baseline that is constant over each of {settings.intervals} intervals,"
        f" fitted on {pages.fitted_on(settings)}"
    )
    blocks: list[Block]
    if len(method.causes) == 1:
        described = f"A proportional-hazards model {fitted_how}."
        if method.endpoint.is_fixed:
            described = "A published equation, which is scored as it stands. The curve is of the training patients."
        blocks = [
            Text(f"{described} No event is taken to compete with this one."),
            curve_pages.curve_plot(survival, {}, name=f"{name}-kaplan-meier"),
            *(
                curve_pages.curve_table(f"{name}-survival-{arm}", {arm: survival[arm]}, settings.years)
                for arm in survival
            ),
        ]
    else:
        event, competing = method.causes
        blocks = [
            Text(
                f'"{competing}" competes with "{event}": after it, the event cannot occur. Each has its own'
                f" proportional-hazards model {fitted_how}. The two together give a patient's absolute risk."
            )
        ]
        for arm, curves in incidences.items():
            whose = f"From the {arm} sums." if len(incidences) > 1 else ""
            blocks.append(curve_pages.curve_plot(curves, {}, whose, name=f"{name}-incidence-{arm}"))
            blocks.append(curve_pages.curve_table(f"{name}-incidence-{arm}", curves, settings.years))
    return [*blocks, *curve_pages.follow_up_blocks(f"{name}-follow-up", follow_up)]


def _decision(method: TimeModel, by_arm: Mapping[str, Scores], *, single: bool) -> list[Block]:
    """At the latest time for which the first arm has a curve. Other arms are drawn if they have one for that time."""
    main = next(iter(by_arm.values()))
    years = method.settings.years
    stated = max((year for year in years if at_time(decision.OVER_NONE, year) in main), default=years[-1])
    curves = {
        arm: {name: scores[at_time(name, stated)] for name in (decision.OVER_NONE, decision.OVER_ALL)}
        for arm, scores in by_arm.items()
        if at_time(decision.OVER_NONE, stated) in scores
    }
    event = f"{method.causes[0]} by {in_years(stated)}"
    return decision_blocks(curves, method.endpoint.name, event, intervals=single)


def _baselines(method: TimeModel, hazard: Hazard, model: Model, index: int, arm: str) -> list[Block]:
    if model.noisy:
        return [Notice("With noise, all centres share one baseline hazard. These ratios are not stratified by centre.")]
    if hazard.competes:
        return [Text("These ratios are stratified by centre. Predictions use the centres' baselines pooled.")]
    years = np.array(hazard.years_seen(with_weights(time_models(method.settings), model.weights)[index][1]))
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
            f"Are the hazards of {method.causes[0]} proportional? A small p says that a ratio drifts with time"
            " (Grambsch and Therneau's test)."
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
        "Are the hazards proportional? Here is only a rough check: among the patients scored, the higher-risk"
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
    """Of survival or, with a competing event, of the absolute risk."""
    years, groups, competes = method.settings.years, ("all", *RISK_GROUPS), len(method.causes) > 1
    percents = np.full((len(groups), len(years), 4), np.nan)  # Predicted, observed, and the ends of its interval.
    rows: list[list[Cell]] = []
    for group, of_group in zip(groups, percents, strict=True):
        curve = scores[f"patients/{group}"].curve if f"patients/{group}" in scores else ()
        for stated, point, values in zip(years, curve, of_group, strict=False):
            if point:
                shares = np.array([point.x, point.y, point.low, point.high], float)
                values[:] = 100 * (1 - shares[[0, 1, 3, 2]] if competes else shares)
                rows.append([group, f"{stated:g}", *values[: 4 if single else 2].tolist()])
    what, estimator = ("risk", "Cumulative incidence") if competes else ("survival", "Kaplan-Meier")
    if not rows:
        return [Text(f"The patients are too few, or the noise too great, to check the predicted {what}.")]
    predicted, observed, lows, highs = percents.transpose(2, 0, 1)
    name = f"{method.endpoint.name}-calibration"
    with Chart(f"Predicted against actual {what} of the patients scored, in the {arm} model.", name=name) as chart:
        if competes:
            by_group, top = chart.axes, min(1.1 * np.nanmax(percents), 100)
        else:
            (over_time, by_group), top = chart.panels(2), 100
            over_time.plot([0, *years], [100, *observed[0]], "ko-", label=estimator, markersize=4)
            over_time.plot([0, *years], [100, *predicted[0]], "o--", label="predicted", markersize=4)
            over_time.set(title="All patients scored", xlabel="Years", ylabel="Without the event (%)", ylim=(0, 102))
            over_time.legend()
        for place in np.flatnonzero(np.isfinite(observed).any(axis=0)):
            x, colour = predicted[1:, place], f"C{place}"
            by_group.plot(x, observed[1:, place], "o-", color=colour, label=f"{years[place]:g} y", markersize=4)
            if single:
                by_group.vlines(x, lows[1:, place], highs[1:, place], color=colour, linewidth=0.8)
        by_group.plot([0, top], [0, top], "k:", linewidth=0.8)
        by_group.set(title="In three groups of risk", xlabel="Predicted (%)", ylabel=f"{estimator} (%)")
        by_group.legend()
    headers = ["Risk", "Years", "Predicted (%)", f"{estimator} (%)", "95% from", "to"][: len(rows[0])]
    return [chart.plot, Table(name, headers, rows, decimals=1)]
