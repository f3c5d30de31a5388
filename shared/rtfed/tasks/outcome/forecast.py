"""What to expect of a study's first model, from the sizes alone."""

from dataclasses import replace

from rtfed.federation.forecast import Design, Expected
from rtfed.learners import calibration_forecast, forecast, lkb_noisy
from rtfed.learners.validation import scores_name
from rtfed.tabular import left_out
from rtfed.tabular.endpoints import fit_of_ratios
from rtfed.tasks.outcome.model import Classifier, LkbModel, classifiers
from rtfed.tasks.outcome.settings import Settings

_USUAL_EVENTS, _USUAL_BEST = 0.17, 0.72


def expect(design: Design, settings: Settings) -> Expected:
    """Of several learners, the one that should do best."""
    model = classifiers(settings)[0]
    name, inputs, learners = model.endpoint.name, len(model.endpoint.inputs), model.learners
    if isinstance(model, LkbModel):
        inputs, learners = 1, (lkb_noisy.LEARNER,)
    events, best = forecast.assumed(design, events=_USUAL_EVENTS, best=_USUAL_BEST)
    on_all, outcomes = learners[0].is_linear and len(learners) == 1, forecast.yes_or_no(events)
    each = [
        forecast.expect_auc(
            design,
            inputs=inputs,
            fitted=model.name_of(name, number),
            scored=scores_name(name),
            learner=learner,
            events=events,
            best=best,
            on_all=on_all,
        )
        for number, learner in enumerate(learners)
    ]
    expected = max(each, key=lambda found: found.score)
    intervals = {
        **_of_the_model(design, settings, model, outcomes, best),
        **calibration_forecast.expected(
            design, scored=scores_name(name), score=expected.score, events=events, on_all=on_all
        ),
        **left_out.expected(design, settings, outcomes, expected.score),
    }
    return replace(expected, intervals=intervals)


def _of_the_model(
    design: Design, settings: Settings, model: Classifier, outcomes: forecast.Outcomes, best: float
) -> dict[str, bool]:
    """Whether its parameters will get intervals."""
    problem, patients = fit_of_ratios(settings, design)
    if isinstance(model, LkbModel):
        curve, n = forecast.gives_lkb(
            design, outcomes, best, fits_n=model.doses.fits_n, fitted=problem, patients=patients
        )
        return {"TD50 and m": curve, "a well identified n": n} if model.doses.fits_n else {"TD50 and m": curve}
    if model.gives_ratios is None:
        return {}
    fitted, inputs = model.name_of(problem, model.gives_ratios), len(model.endpoint.inputs)
    given = forecast.gives_ratios(design, outcomes, inputs=inputs, fitted=fitted, patients=patients, curvature=0.25)
    return {"odds ratios": given}
