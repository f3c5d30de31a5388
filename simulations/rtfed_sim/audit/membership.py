"""How well a finished model tells its own patients from others: those it was trained on tend to score better."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import mannwhitneyu

from rtfed.federation.local import LocalFederation
from rtfed.federation.protocol import Total, as_parameters
from rtfed.federation.task import AnyTask, Fitted
from rtfed.privacy.release import Release, contribution
from rtfed.report.arms import Estimate


class _OneMore(LocalFederation[Any]):
    """Reference patients, summed once, and one patient who is changed from call to call."""

    def __init__(self, reference: Sequence[Any]) -> None:
        super().__init__({})
        self.added: Any = None
        self._reference = LocalFederation.of(held_out=reference)
        self._sums: dict[tuple[str, bytes], Total] = {}

    def sum(self, release: Release[Any], parameters: ArrayLike = ()) -> Total:
        flat = as_parameters(release, parameters)
        key = release.name, flat.tobytes()
        if key not in self._sums:
            self._sums[key] = self._reference.sum(release, flat)
        return Total(self._sums[key].value + contribution(release, self.added, flat))

    def sum_by_site(self, release: Release[Any], parameters: ArrayLike = ()) -> dict[str, Total]:
        return {"here": self.sum(release, parameters)}


def guessing_auc(
    task: AnyTask, fitted: Fitted[Any, Any], members: Sequence[Any], others: Sequence[Any], reference: Sequence[Any]
) -> Estimate | None:
    """Ranks patients by how much each improves the task's score on the reference patients. 0.5 is chance."""
    metric, federation = task.metric(fitted.settings), _OneMore(reference)

    def merits(patients: Sequence[Any]) -> list[float]:
        scores = []
        for features in patients:
            federation.added = features
            scores.append(task.score_briefly(fitted.model, federation, fitted.settings).get(metric.name))
        return [score.value if metric.higher_is_better else -score.value for score in scores if score]

    inside, outside = merits(members), merits(others)
    if not inside or not outside:
        return None
    pairs = len(inside) * len(outside)
    auc = float(mannwhitneyu(inside, outside).statistic) / pairs
    reach = 1.96 * float(np.sqrt((len(inside) + len(outside) + 1) / (12 * pairs)))
    return Estimate(auc, max(auc - reach, 0), min(auc + reach, 1))
