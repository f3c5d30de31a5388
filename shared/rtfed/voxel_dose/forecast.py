"""What a study of planned doses can expect. The formulas and their constants are in docs/dose.md."""

import math

from rtfed.federation.forecast import Design, Expected
from rtfed.report.cells import too_few
from rtfed.voxel_dose.paired import CLIP, UNIT, Paired
from rtfed.voxel_dose.worth import COUNT, LearningCurve, Size

_USUAL_WEIGHT = 0.72
"""Of a held-out patient in the sums, after the clip."""
_CLEAR_COUNT = 3.8
"""A score needs a count of three standard deviations of its noise. One of this many has that four times in five."""
_LEAST_GAIN_SD = 0.25
"""A model that has learnt little has nearly the same small gain in every patient."""
_HOPEFUL_WORTH, _HOPEFUL_GAIN, _HOPEFUL_COUNT = 1.5, 1.3, 2.5


def expected(design: Design, curve: LearningCurve, worth: float, paired: Paired, reference_gy: float) -> Expected:
    """Of a model of this `worth`, whose scores come from the release "scores"."""
    scale = design.best / (reference_gy * curve.best) if design.best else 1.0
    best, possible = scale * curve.best, scale * (curve.untrained - curve.best)
    if design.hopeful:
        worth, possible = _HOPEFUL_WORTH * worth, _HOPEFUL_GAIN * possible
    learnt = curve.learnt(worth)
    means = best + (1 - learnt) * possible, learnt * possible
    error_sd, gain_sd = paired.usual_sd
    sds = scale * error_sd, scale * gain_sd * (_LEAST_GAIN_SD + (1 - _LEAST_GAIN_SD) * learnt)
    weight, noise_sd = _USUAL_WEIGHT * design.held_out, CLIP * design.noise.get("scores", 0.0)
    error_gy = gain_error_gy = math.inf
    everyone = max(design.training + design.held_out, 1.0)
    least_weight = (_HOPEFUL_COUNT if design.hopeful else _CLEAR_COUNT) * noise_sd
    # Sites hold patients out at random. Four studies in five have at least this many.
    held_out = design.held_out - 0.85 * math.sqrt(design.held_out * design.training / everyone)
    if weight > least_weight and not too_few(held_out, noise_sd):
        error_gy, gain_error_gy = (
            reference_gy
            * math.hypot(sd / math.sqrt(design.held_out), noise_sd * math.hypot(UNIT, mean - usual) / weight)
            for mean, usual, sd in zip(means, paired.usual, sds, strict=True)
        )
    return Expected(
        score=reference_gy * means[0],
        untrained=reference_gy * (best + possible),
        best=reference_gy * best,
        error=error_gy,
        gain_error=gain_error_gy,
    )


def patients_and_noise(design: Design, release: str, calls: int) -> tuple[float, float]:
    """As the learner will see them, and as `LearningCurve.worth` takes them."""
    patients = Size.of(design.training, design.noise.get(COUNT.name, 0.0)).fewest
    return patients, design.noise.get(release, 0.0) / math.sqrt(calls) / patients
