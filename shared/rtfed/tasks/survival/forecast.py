"""What to expect of a study's first model, from the sizes alone."""

from dataclasses import replace

from rtfed.federation.forecast import Design, Expected
from rtfed.learners import forecast
from rtfed.learners.problem import Learner
from rtfed.learners.validation import scores_name
from rtfed.scores import kaplan_meier
from rtfed.tabular.endpoints import fit_of_ratios
from rtfed.tasks.survival.settings import Settings

_USUAL_EVENTS, _USUAL_BEST = 0.4, 0.76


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
    if not is_hazard:
        return expected
    fitted, patients = fit_of_ratios(settings, design)
    ratios = forecast.gives_ratios(design, outcomes, inputs=inputs, fitted=fitted, patients=patients, curvature=0.9)
    noise = design.noise.get(f"{fitted}: curve", 0.0)
    curve = kaplan_meier.reaches_a_year(patients, noise, settings.years, settings.horizon_years)
    return replace(expected, intervals={"hazard ratios": ratios, "Kaplan-Meier curves": curve})
