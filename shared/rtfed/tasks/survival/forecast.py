"""What to expect of a study's first model, from the sizes alone."""

import math
from dataclasses import replace

from rtfed.federation.forecast import Design, Expected
from rtfed.learners import forecast
from rtfed.learners.problem import Learner
from rtfed.learners.validation import in_training, scores_name
from rtfed.report import cells
from rtfed.scores import kaplan_meier
from rtfed.scores.calibration import MOST_NOISE, SLOPE
from rtfed.tabular import left_out
from rtfed.tabular.endpoints import fit_of_ratios
from rtfed.tasks.survival.methods.calibration import NOISY_CLIP
from rtfed.tasks.survival.settings import Settings

_USUAL_EVENTS, _USUAL_BEST = 0.4, 0.76
_SLOPE_A_EVENT = 0.4
"""What a unit of the calibration slope adds to its sum, for each event, in a model of the usual strength."""
_NOISE_AT_A_TIME = 0.035
"""In a count of the scores' histogram, over the events: about the most at which the stated years are scored."""


def expect(design: Design, settings: Settings) -> Expected:
    endpoint, analysis = settings.endpoints[0], settings.models[0]
    inputs, is_hazard = len(endpoint.inputs), analysis.method == "hazard"
    events, best = forecast.assumed(design, events=_USUAL_EVENTS, best=_USUAL_BEST)
    # An event is compared with those who are still followed. Of the others, a third are taken to have left by then.
    outliving = 1 - events / 2 - (1 - events) / 3
    outcomes = forecast.Outcomes(events, events * outliving, outliving, spread=0.75, expects=False)
    learner = Learner(steps=analysis.steps) if is_hazard else analysis.learner
    score = forecast.learning_curve(design, outcomes, best, inputs=inputs, fitted=endpoint.name, learner=learner)
    expected = forecast.expected(design, outcomes, score, best, scored=scores_name(endpoint.name), on_all=is_hazard)
    at_sites = left_out.expected(design, settings, outcomes, expected.score)
    if not is_hazard:
        return replace(expected, intervals=at_sites)
    fitted, patients = fit_of_ratios(settings, design)
    ratios = forecast.gives_ratios(design, outcomes, inputs=inputs, fitted=fitted, patients=patients, curvature=0.9)
    kinds, noise = settings.endings[0].kinds, design.noise.get(f"{fitted}: curve", 0.0)
    curve = kaplan_meier.reaches_a_year(patients, noise, settings.years, settings.horizon_years, kinds=kinds)
    intervals = {} if endpoint.form.equation else {"hazard ratios": ratios}
    intervals |= {"Kaplan-Meier curves" if kinds == 2 else "cumulative incidence": curve}
    return replace(expected, intervals=intervals | _validation(design, scores_name(endpoint.name), events) | at_sites)


def _validation(design: Design, scored: str, events: float) -> dict[str, bool]:
    """Whether the held-out and the training patients together will give these figures."""

    def noise_a_patient(release: str) -> float:
        groups = {scored: design.held_out, in_training(scored): design.training}
        clearness = [patients / design.noise[name + release] for name, patients in groups.items() if patients]
        return 1 / max(math.hypot(*clearness), 1e-9)

    if design.noise:
        slope_sd = NOISY_CLIP * noise_a_patient(", calibration") / (_SLOPE_A_EVENT * events)
        calibration, at_a_time = slope_sd < MOST_NOISE[SLOPE], noise_a_patient("") < _NOISE_AT_A_TIME * events
    else:
        count = events * (design.training + design.held_out)
        calibration, at_a_time = count >= cells.FEWEST, count >= 4 * cells.FEWEST
    return {"calibration slope": calibration, "AUC at a time, and decision curve": at_a_time}
