"""What to expect of a study of a given size. The constants come from simulated patients, and no real ones."""

import math

from rtfed.federation.forecast import Design, Expected
from rtfed.report.cells import too_few
from rtfed.tasks.adaptation.methods import fitting, scoring
from rtfed.tasks.adaptation.settings import Settings

_ENDS = {scoring.BRIER.name: (0.143, 0.1245), scoring.TRUE_REWARD.name: (0.527, 0.593)}
"""The untrained model's score, and that with unlimited patients."""
_HALF_WAY = 90.0
"""The effective number of patients that gives half of the gain."""
_HOPEFUL_GAIN, _HOPEFUL_HALF_WAY = 2.5, 0.3
"""Factors, for patients who are far from the usual chances. That much is learnt early."""


def expect(design: Design, settings: Settings) -> Expected:
    paired, noise_sd = scoring.paired(settings), design.noise.get(scoring.MAIN, 0.0)
    untrained, best = _ENDS[paired.metric.name]
    best = best if design.best is None else design.best
    half_way = _HALF_WAY
    if design.hopeful:
        best, half_way = untrained + _HOPEFUL_GAIN * (best - untrained), _HOPEFUL_HALF_WAY * half_way
    worth = fitting.worth(settings, design.training, settings.clip * design.noise.get(fitting.GRADIENTS, 0.0))
    errors = paired.expected_errors(design.held_out, noise_sd)
    fewest = design.held_out - math.sqrt(design.held_out)  # Chance decides how many are held out.
    error, gain_error = (math.inf, math.inf) if too_few(fewest, noise_sd) else errors
    score = untrained + (best - untrained) * worth / (worth + half_way)
    return Expected(score=score, untrained=untrained, best=best, error=error, gain_error=gain_error)
