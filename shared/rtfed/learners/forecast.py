"""The AUC or C-index to expect of a table learner, and how well a study will know it. See docs/learners.md."""

import math
from dataclasses import dataclass

from scipy.special import ndtr, ndtri

from rtfed.federation.forecast import Design, Expected
from rtfed.learners import bounded, validation
from rtfed.learners.problem import Learner
from rtfed.report import cells
from rtfed.schema.scores import Z95
from rtfed.scores import ranks

_KINDEST_EVENTS, _KINDEST_BEST = 0.5, 0.9
_INDEPENDENT = 0.8
"""The share of the inputs that count as independent. Real ones are correlated, which helps."""
_DESCENT_NOISE = 2.0
"""The descent does as if its noise had this many times the variance, since its means and spreads are noisy too."""
_TREES, _TREES_NOISE = 2.0, 4.0
"""Trees and kernels need this many times the patients of a linear model; and trees feel this many times its noise."""
_LEAST_EIGENVALUE = 0.2
"""Of the information in a usual table, against that of one standardised input, and after what noise takes of it."""
_LKB_WEIGHT = 0.6
"""The share of an LKB model's information that the patients' weights leave."""
_SHAPES = 0.22
"""How much DVHs differ in shape: the spread of gEUD's slope against log n among equal gEUDs, over that of gEUD."""


@dataclass(frozen=True)
class Outcomes:
    """What one patient is worth, on average."""

    information: float
    """About one standardised coefficient."""
    first: float
    second: float
    """With `first`, their weights in `ranks.Ranked`."""
    spread: float
    """As in `ranks.concordance`."""
    expects: bool
    """As in `ranks.release`."""


def yes_or_no(events: float) -> Outcomes:
    return Outcomes(events * (1 - events), events, 1 - events, spread=1 / (1 - events), expects=True)


def assumed(design: Design, *, events: float, best: float) -> tuple[float, float]:
    """The share with the event and the best score: the user's, or the kindest if asked, or else these usual ones."""
    if design.hopeful:
        events, best = _KINDEST_EVENTS, _KINDEST_BEST
    return design.events or events, design.best or best


def expect_auc(
    design: Design,
    *,
    inputs: int,
    fitted: str,
    scored: str,
    learner: Learner,
    events: float,
    best: float,
    on_all: bool | None = None,
) -> Expected:
    """Of a classifier with the usual share of `events` and `best` AUC.

    `fitted` names its problem, and `scored` its held-out histogram. `on_all` says whether the training patients score
    it too, as by default they do a linear one.
    """
    events, best = assumed(design, events=events, best=best)
    outcomes = yes_or_no(events)
    on_all = learner.is_linear if on_all is None else on_all
    score = learning_curve(design, outcomes, best, inputs=inputs, fitted=fitted, learner=learner)
    return expected(design, outcomes, score, best, scored=scored, on_all=on_all)


def learning_curve(
    design: Design, outcomes: Outcomes, best: float, *, inputs: int, fitted: str, learner: Learner
) -> float:
    """Phi(d cos / sqrt(2)), for the best separation d, and the angle of the fitted to the best coefficients."""
    information, radius = outcomes.information * design.training, bounded.radius(inputs)
    noise_variance = 0.0
    if noise := design.noise.get(f"{fitted}: gradient"):
        # The mean of four fifths of the gradients, each of which a typical patient enters with this weight.
        noise_variance = (
            _DESCENT_NOISE * (noise * radius / bounded.weight(1 + inputs, radius)) ** 2 / (0.8 * learner.steps)
        )
    elif noise := design.noise.get(f"{fitted}: splits 1"):
        noise_variance = _TREES_NOISE * noise**2 * inputs
    worth = information**2 / (information + noise_variance + 1e-9)
    if not learner.is_linear or learner.kernel == "rbf":
        worth /= _TREES
    separation = math.sqrt(2) * float(ndtri(best))
    # Of a strong model's patients, few have an outcome that is in doubt.
    signal = separation**2 * worth / (1 + separation**2 / 8)
    cosine = math.sqrt(signal / (signal + _INDEPENDENT * inputs))
    return float(ndtr(separation * cosine / math.sqrt(2)))


def expected(design: Design, outcomes: Outcomes, score: float, best: float, *, scored: str, on_all: bool) -> Expected:
    """With the error of `ranks.concordance`, over the held-out patients and, if `on_all`, the training ones."""
    groups = {scored: design.held_out, validation.in_training(scored): design.training if on_all else 0.0}
    precision = clearness = 0.0
    for name, patients in groups.items():
        first, second = outcomes.first * patients, outcomes.second * patients
        if min(first, second) <= 0:
            continue
        noise = design.noise.get(ranks.name_of(name), 0.0) * ranks.clip(expects=outcomes.expects)
        mean_ranks = (score - 0.5) * second / (first + second), (score - 0.5) * first / (first + second)
        slopes = math.hypot(1, mean_ranks[0] / ranks.COUNT) / first, math.hypot(1, mean_ranks[1] / ranks.COUNT) / second
        precision += 1 / (score * (1 - score) / 3 * outcomes.spread / first + (noise * math.hypot(*slopes)) ** 2)
        # Without noise, a score is hidden if it rests on fewer than five events.
        clearness += (min(first, second) * ranks.COUNT / ranks.CLEAR / noise) ** 2 if noise else min(first, second) / 5
    error = 1 / math.sqrt(precision) if clearness >= 1 else math.inf
    return Expected(score=score, untrained=0.5, best=best, error=error, gain_error=error)


def gives_ratios(
    design: Design, outcomes: Outcomes, *, inputs: int, fitted: str, patients: float, curvature: float
) -> bool:
    """Whether most ratios will have intervals: see `bounded`. `curvature` is the most that a patient is allowed."""
    information = outcomes.information * patients
    if not (noise := design.noise.get(f"{fitted}: information")):
        return information >= inputs
    radius = bounded.radius(inputs)
    clip = curvature * radius * math.sqrt(1 + inputs)
    floor = bounded.noise_floor(noise * clip / math.sqrt(bounded.INFORMATION_CALLS), inputs + 1)
    return _LEAST_EIGENVALUE * bounded.weight(1 + inputs, radius) * information > floor


def gives_lkb(
    design: Design, outcomes: Outcomes, best: float, *, fits_n: bool, fitted: str, patients: float
) -> tuple[bool, bool]:
    """Whether TD50 and m will have intervals, and whether that of n will span less than a factor of four."""
    information, radius = outcomes.information * patients, bounded.radius(1 + fits_n)
    curve, noise_variance = information >= cells.FEWEST, 0.0
    if noise := design.noise.get(f"{fitted}: information"):
        clip = radius * math.sqrt(2 + fits_n) / 4
        floor = bounded.noise_floor(noise * clip / math.sqrt(bounded.INFORMATION_CALLS), 2 + fits_n)
        curve = _LKB_WEIGHT * information > 5 * floor
        noise_variance = (design.noise[f"{fitted}: gradient"] * radius / _LKB_WEIGHT) ** 2 / (0.8 * Learner().steps)
    separation = math.sqrt(2) * float(ndtri(best))
    worth = information**2 / (information + noise_variance + 1e-9) / (1 + separation**2 / 8)
    return bool(curve), bool(curve and worth * (_SHAPES * separation * math.log(2)) ** 2 > Z95**2)
