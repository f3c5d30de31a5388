"""What a paper's methods say of a model of a time to an event."""

from collections.abc import Sequence

from rtfed.arrays import FloatArray
from rtfed.federation.task import Results
from rtfed.report.page import Block
from rtfed.scores.kaplan_meier import YEAR_DAYS
from rtfed.studies.registry import releases_of
from rtfed.tabular.accounts import Account, penalty_words
from rtfed.tabular.methods_text import described
from rtfed.tabular.models import Model, with_weights
from rtfed.tabular.paper import paper_blocks
from rtfed.tabular.rows import Row
from rtfed.tasks.survival.limits import in_years
from rtfed.tasks.survival.methods.hazard import Hazard
from rtfed.tasks.survival.methods.svr import Svr
from rtfed.tasks.survival.model import time_models
from rtfed.tasks.survival.settings import Settings, SurvivalAnalysis

_CALIBRATION = (
    "The calibration slope, the intercept and observed over expected events are from Poisson regressions on the"
    " predicted cumulative hazard (Crowson et al. 2016)"
)
_WITH_NOISE = ", by sums in which a patient's follow-up stopped once two events (for the slope, one) were expected"
_WEIGHTED = "An AUC or a net benefit at a stated time has inverse probability of censoring weights."
_ESTIMATORS = {
    "*-survival-*": "Survival was estimated by the Kaplan-Meier method, on a grid of times.",
    "*-incidence-*": "Cumulative incidence was estimated by the Aalen-Johansen method, on a grid of times.",
    "*-follow-up": "The median follow-up is from the reverse Kaplan-Meier method.",
    "AUC for the event by * year*": _WEIGHTED,
    "*-decision-curve": _WEIGHTED,
}
_COMPETING = "In the C-index, a patient with the competing event stays free of the event (Wolbers et al. 2009)."


def paper(results: Results[Settings, Row, Model], page: Sequence[Block]) -> list[Block]:
    assert results.study
    _, model, settings = results.shown()
    methods = with_weights(time_models(settings), model.weights)
    accounts = [
        _account(settings, index, method.regression, weights) for index, (method, weights) in enumerate(methods)
    ]
    return paper_blocks(results, page, accounts, releases_of(results.study))


def _account(settings: Settings, index: int, regression: Hazard | Svr, weights: FloatArray) -> Account:
    analysis, ending, time = settings.models[index], settings.endings[index], settings.time_of(settings.models[index])
    event, *competing = ending.labels
    outcome = f"{event}, timed by {described(time, settings.columns[time])}"
    outcome += f", with follow-up censored at {settings.horizon_years:g} years"
    if isinstance(regression, Svr):
        return Account(
            outcome=outcome,
            model=_svr_words(analysis, noisy=settings.noisy),
            output="the expected time to the event",
            is_linear=False,
            scores_training=False,
            estimators=_ESTIMATORS,
        )
    calibration = f"{_CALIBRATION}{_WITH_NOISE if settings.noisy else ''}."
    if (years := regression.followed_days(weights) / YEAR_DAYS) < settings.horizon_years - 0.01:
        until = f"up to {in_years(years)}, where the model's follow-up or baseline ends"
    else:
        until = f"up to {in_years(settings.horizon_years)}"
    return Account(
        outcome=f"{outcome}, and {f'with {competing[0]} as a' if competing else 'with no'} competing event",
        model=_hazard_words(settings, analysis),
        output=f"the {'absolute risk of' if competing else 'probability of being without'} the event, {until}",
        is_linear=True,
        scores_training=True,
        estimators=_ESTIMATORS | {"Calibration *": calibration} | ({"C-index": _COMPETING} if competing else {}),
    )


def _hazard_words(settings: Settings, analysis: SurvivalAnalysis) -> str:
    text = (
        f"The model had proportional hazards, with a baseline that is constant over each of {settings.intervals}"
        f" intervals, {penalty_words(analysis.learner, noisy=settings.noisy)}"
    )
    if settings.noisy:
        text += " The baseline took its shape from noisy counts of the events; only its level and its tilt were fitted."
    if analysis.baseline == "centre" and not settings.noisy:
        text += " Each site had its own baseline; predictions use those pooled."
    if analysis.competing:
        text += " The event and the competing event each had such a cause-specific model."
    return text


def _svr_words(analysis: SurvivalAnalysis, *, noisy: bool) -> str:
    text = "The model was a support-vector regression with an RBF kernel, fitted to the patients who had the event"
    if noisy or not analysis.search.generations:
        return f"{text}, {penalty_words(analysis.learner, noisy=noisy)}"
    return (
        f"{text}. A genetic search ({analysis.search.generations} generations of {analysis.search.population}) among"
        " the training patients chose its predictors, its penalty, its tube and the kernel's width."
    )
