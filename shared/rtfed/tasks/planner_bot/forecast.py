"""What a planner-bot study can expect. The formulas and their constants are in docs/planner-bot.md."""

import math

from rtfed.federation.forecast import Design, Expected
from rtfed.report.cells import too_few
from rtfed.tasks.planner_bot.methods.scoring import CLIP, PAIRED, SCALE
from rtfed.tasks.planner_bot.settings import Settings
from rtfed.voxel_dose.paired import UNIT

_TEMPLATE, _BOT = 87.1, 93.8
"""Goals met on OpenKBP's 196 training patients, in percent. No study has been seen to add to the second."""
_USUAL_WEIGHT = 0.75
"""Of a held-out patient in the sums, after the clip."""
_CLEAR_COUNT, _HOPEFUL_COUNT, _HOPEFUL_GAIN = 3.8, 2.5, 2.0
"""A score needs a count of three standard deviations of its noise. One of the first has that four times in five."""


def expect(design: Design, settings: Settings) -> Expected:
    best, possible = design.best or _BOT, (_BOT - _TEMPLATE) * (_HOPEFUL_GAIN if design.hopeful else 1)
    weight, noise_sd = _USUAL_WEIGHT * design.held_out, CLIP * design.noise.get("scores", 0.0)
    error = gain_error = math.inf
    is_clear = weight > (_HOPEFUL_COUNT if design.hopeful else _CLEAR_COUNT) * noise_sd
    if is_clear and not too_few(design.held_out, noise_sd):
        error, gain_error = (
            100 / SCALE * math.hypot(sd / math.sqrt(design.held_out), UNIT * noise_sd / weight)
            for sd in PAIRED.usual_sd
        )
    return Expected(score=best, untrained=best - possible, best=best, error=error, gain_error=gain_error)
