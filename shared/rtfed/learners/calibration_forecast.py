"""Which figures of a yes-no model's validation a study will be able to give."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, logit, ndtri

from rtfed.federation.forecast import Design
from rtfed.federation.protocol import Total
from rtfed.learners.validation import in_training
from rtfed.privacy.release import Release
from rtfed.report import cells
from rtfed.schema.scores import points_of
from rtfed.scores import binary, calibration, decision, ranks
from rtfed.scores.groups import Group, summed

_NORMAL = ndtri((np.arange(100) + 0.5) / 100)
_FIGURES = "observed over expected", "calibration slope", "decision curve"


def expected(design: Design, *, scored: str, score: float, events: float, on_all: bool) -> dict[str, bool]:
    """For `Expected.intervals`, of a well calibrated model with the AUC `score`. The rest is as in `expect_auc`.

    With noise, the report's own rules are applied to the sums that such a model would have on average.
    """
    sizes = {scored: design.held_out, in_training(scored): design.training if on_all else 0.0}
    if not design.noise or not sum(sizes.values()):
        fewer = min(events, 1 - events) * sum(sizes.values())
        is_given = not cells.too_few(fewer)
        return dict(zip(_FIGURES, (is_given, is_given, not cells.too_few(fewer / 3)), strict=True))
    groups: list[Group[None]] = [
        (binary.scoring(name, lambda *_: None, parameters=0, noisy=True), np.zeros(0)) for name in sizes if sizes[name]
    ]
    sums = summed(_OnAverage(design, sizes, score, events), groups, binary.guide)
    found = binary.scores_of(sums) | binary.decision_curves(sums, reported=True)
    has_curve = len(points_of(found, decision.OVER_NONE)) >= decision.FEWEST_POINTS
    return dict(zip(_FIGURES, (calibration.RATIO in found, calibration.SLOPE in found, has_curve), strict=True))


class _OnAverage:
    """Sites whose patients have normal log odds, and whose noise happens to be zero."""

    def __init__(self, design: Design, sizes: dict[str, float], score: float, events: float) -> None:
        self.rng, self._noise, self._sizes = np.random.default_rng(0), design.noise, sizes
        spread = math.sqrt(2) * float(ndtri(score))
        self._risks = expit(logit(events) * math.sqrt(1 + 0.35 * spread**2) + spread * _NORMAL)

    def sum(self, release: Release[Any], parameters: ArrayLike = ()) -> Total:
        risks, guide = self._risks, np.asarray(parameters, dtype=float)
        size = self._sizes[release.name.removesuffix(ranks.name_of(""))]
        patients = size * np.array([1 - risks, risks]) / len(risks)
        sums = binary.rank_sums(risks, patients, guide) if guide.size else binary.coarse_counts(risks, patients)
        return Total(sums, self._noise[release.name] * release.clip)

    def sum_by_site(self, release: Release[Any], parameters: ArrayLike = ()) -> dict[str, Total]:
        return {"all": self.sum(release, parameters)}
