"""What to expect of a study of a given size. The constants come from simulated patients, and no real ones."""

import math

from rtfed.federation.forecast import Design, Expected
from rtfed.report.cells import too_few
from rtfed.tasks.adaptation.methods import fitting, scoring
from rtfed.tasks.adaptation.settings import Settings

_ENDS = {scoring.BRIER.name: (0.14, 0.122), scoring.TRUE_REWARD.name: (0.527, 0.593)}
"""The untrained model's score, and that with unlimited patients."""
_HALF_WAY, _NOISY_HALF_WAY = 60.0, 115.0
"""The effective number of patients that gives half of the gain. Clipping, and noise in the scales, cost some too."""
_HOPEFUL_GAIN, _HOPEFUL_HALF_WAY = 2.5, 0.3
"""Factors, for patients who are far from the usual chances. That much is learnt early."""


def expect(design: Design, settings: Settings) -> Expected:
    paired, noise_sd = scoring.paired(settings), design.noise.get(scoring.MAIN, 0.0)
    untrained, usual_best = _ENDS[paired.metric.name]
    best = usual_best if design.best is None else design.best
    half_way = _NOISY_HALF_WAY if design.noise else _HALF_WAY
    if design.hopeful:
        best, half_way = untrained + _HOPEFUL_GAIN * (best - untrained), _HOPEFUL_HALF_WAY * half_way
    worth = fitting.worth(settings, design.training, settings.clip * design.noise.get(fitting.GRADIENTS, 0.0))
    score = untrained + (best - untrained) * worth / (worth + half_way)
    # A model that departs little from the untrained one gains little, but that is known all the better.
    departure = math.sqrt(abs((score - untrained) / (usual_best - untrained)))
    errors = paired.expected_errors(design.held_out, noise_sd, min(departure, 1) if design.hopeful else departure)
    fewest = design.held_out - math.sqrt(design.held_out)  # Chance decides how many are held out.
    error, gain_error = (math.inf, math.inf) if too_few(fewest, noise_sd) else errors
    return Expected(score=score, untrained=untrained, best=best, error=error, gain_error=gain_error)
