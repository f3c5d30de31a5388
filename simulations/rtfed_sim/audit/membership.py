"""How well a finished model tells its own patients from others: those it was trained on tend to score better."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rtfed.federation.task import AnyTask, Fitted
from rtfed.schema.scores import Estimate, around
from rtfed.scores.delong import placements
from rtfed.studies.bootstrap import Reweighted


def guessing_auc(
    task: AnyTask, fitted: Fitted[Any, Any], members: Sequence[Any], others: Sequence[Any], reference: Sequence[Any]
) -> Estimate | None:
    """Ranks patients by how much each improves the task's score on the reference patients. 0.5 is chance."""
    sign = 1 if task.metric(fitted.settings).higher_is_better else -1

    def merits(patients: Sequence[Any]) -> list[float]:
        """Each draw has all the reference patients, and one of these."""
        count = len(patients)
        counted = [*((features, np.ones(count)) for features in reference), *zip(patients, np.eye(count), strict=True)]
        scores = Reweighted(counted, count).metric_in(range(count), task, fitted)
        return [sign * score.value for score in scores if score]

    inside, outside = merits(members), merits(others)
    if not inside or not outside:
        return None
    is_member = np.arange(len(inside) + len(outside)) < len(inside)
    auc = float(placements(np.array(inside + outside), is_member)[0].mean())
    return around(auc, float(np.sqrt((len(is_member) + 1) / (12 * len(inside) * len(outside)))), 0, 1)
