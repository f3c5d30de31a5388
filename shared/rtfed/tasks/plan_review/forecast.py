"""What to expect of a study of a given size. The constants come from OpenKBP's training patients."""

from dataclasses import replace

from rtfed.federation.forecast import Design, Expected
from rtfed.learners.forecast import expect_auc
from rtfed.learners.validation import scores_name
from rtfed.tasks.plan_review.features import names
from rtfed.tasks.plan_review.model import PROBLEM, name_of_learner
from rtfed.tasks.plan_review.settings import Settings

_USUAL_EVENTS = 0.55
_BEST_FORECAST, _BEST_REVIEW, _BEST_JUDGED_REVIEW = 0.77, 0.995, 0.92
"""AUCs with unlimited plans. A deviation settles a label that comes from the objectives, but not a physician's."""
_NOISY_ERROR = 1.3
"""Under noise, studies of these plans reported standard errors about this many times the formula's."""


def expect(design: Design, settings: Settings) -> Expected:
    """Of the first learner."""
    best = _BEST_FORECAST
    if settings.mode == "review":
        best = _BEST_JUDGED_REVIEW if settings.label else _BEST_REVIEW
        design = replace(design, best=design.best or (_BEST_REVIEW if design.hopeful else best))
    learner, *others = settings.candidates
    expected = expect_auc(
        design,
        inputs=len(names(settings)),
        fitted=name_of_learner(0),
        scored=scores_name(PROBLEM),
        learner=learner,
        events=_USUAL_EVENTS,
        best=best,
        on_all=learner.is_linear and not others,
    )
    factor = _NOISY_ERROR if design.noise and not design.hopeful else 1.0
    return replace(expected, error=factor * expected.error, gain_error=factor * expected.gain_error)
