"""What to expect of a study's first model, from the sizes alone."""

from dataclasses import replace

from rtfed.federation.forecast import Design, Expected
from rtfed.learners import forecast
from rtfed.learners.validation import scores_name
from rtfed.tabular.endpoints import fit_of_ratios
from rtfed.tasks.outcome.model import Classifier
from rtfed.tasks.outcome.settings import Settings

_USUAL_EVENTS, _USUAL_BEST = 0.17, 0.72


def expect(design: Design, settings: Settings) -> Expected:
    """Of several learners, the one that should do best."""
    model = Classifier(settings, 0)
    name, inputs = model.endpoint.name, len(model.endpoint.inputs)
    events, best = forecast.assumed(design, events=_USUAL_EVENTS, best=_USUAL_BEST)
    each = [
        forecast.expect_auc(
            design,
            inputs=inputs,
            fitted=model.name_of(name, number),
            scored=scores_name(name),
            learner=learner,
            events=events,
            best=best,
            on_all=learner.is_linear and len(model.learners) == 1,
        )
        for number, learner in enumerate(model.learners)
    ]
    expected = max(each, key=lambda found: found.score)
    if model.gives_ratios is None:
        return expected
    problem, patients = fit_of_ratios(settings, design)
    fitted, outcomes = model.name_of(problem, model.gives_ratios), forecast.yes_or_no(events)
    given = forecast.gives_ratios(design, outcomes, inputs=inputs, fitted=fitted, patients=patients, curvature=0.25)
    return replace(expected, intervals={"odds ratios": given})
