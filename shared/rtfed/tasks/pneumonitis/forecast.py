"""What to expect of the study's own model, from the sizes alone."""

from dataclasses import replace

from rtfed.federation.forecast import Design, Expected
from rtfed.learners.forecast import expect_auc
from rtfed.learners.problem import Learner
from rtfed.learners.validation import scores_name
from rtfed.tasks.pneumonitis.methods.logistic import LOGISTIC, Regional
from rtfed.tasks.pneumonitis.settings import Settings

_USUAL_EVENTS, _USUAL_BEST = 0.22, 0.8
"""The phantoms allow an AUC of 0.9, which is more than should be expected of real patients."""


def expect(design: Design, settings: Settings) -> Expected:
    """A network is taken to learn as a kernel does on `regional`'s inputs, from the noisy steps of its schedule."""
    name, learner = settings.members[0], LOGISTIC
    if settings.model != "regional":
        schedule = settings.network.schedule
        learner = Learner(kernel="rbf")
        steps = schedule.rounds * schedule.steps / learner.steps
        noise = design.noise.get(f"{name}: network", 0.0) / schedule.sampling / steps**0.5
        design = replace(design, noise={**design.noise, f"{name}: gradient": noise})
    return expect_auc(
        design,
        inputs=Regional(settings).problem().inputs,
        fitted=name,
        scored=scores_name(name),
        learner=learner,
        events=_USUAL_EVENTS,
        best=_USUAL_BEST,
        on_all=settings.model == "regional",
    )
