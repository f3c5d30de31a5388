"""AUC, ROC and calibration of a predicted probability, from one summed histogram for each outcome."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import TypeVar

import numpy as np
from scipy.special import expit

from rtfed.arrays import FloatArray
from rtfed.federation.protocol import Total
from rtfed.privacy.release import HELD_OUT, Part, Release
from rtfed.schema.scores import Metric, Score, Scores
from rtfed.scores.histograms import concordance, tied_share
from rtfed.scores.ratios import ratio

F = TypeVar("F")

AUC = Metric(
    name="auc",
    label="AUC",
    unit="",
    higher_is_better=True,
    meaning="The AUC is the chance that a patient with the event is given a higher risk than one without; 0.5 is a"
    " coin's.",
    decimals=3,
)
FALSE_POSITIVE_RATES = np.linspace(0, 1, 21)
RISK_GROUPS = np.array([0.05, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8])
"""The edges between the groups of the calibration table. With noise there is one more bin at each `_NOISY_EDGES`."""
_NOISY_EDGES = np.array([0.025, 0.15, 0.27, 0.9])


@dataclass(frozen=True)
class Group:
    """Patients with about the same predicted risk."""

    predicted: float
    observed: Score


def release(
    name: str,
    scored: Callable[[F, FloatArray], tuple[float, float] | None],
    *,
    parameters: int,
    noisy: bool,
    share: float = 1.0,
    parts: frozenset[Part] = HELD_OUT,
) -> Release[F]:
    """`scored` gives a patient's predicted probability and their label, or None to leave them out.

    It takes their features and the model's `parameters` numbers. `noisy` chooses the coarse bins.
    """
    edges = _edges(noisy)

    def histograms(features: F, model: FloatArray) -> FloatArray:
        counts = np.zeros((2, len(edges) + 1))
        if (pair := scored(features, model)) is not None and math.isfinite(pair[0]):
            counts[int(pair[1] > 0.5), edges.searchsorted(pair[0], side="right")] = 1
        return counts

    return Release(
        name=name,
        summary="Histograms of the predicted risk, for the patients with the event and for those without.",
        function=histograms,
        size=2 * (len(edges) + 1),
        parameters=parameters,
        clip=1.0,
        share=share,
        parts=parts,
    )


def auc(total: Total) -> Score | None:
    """Weighted by its pairs. None if either outcome has no patients, or is lost in the noise."""
    found = auc_with_error(total)
    return found[0] if found else None


def scores(total: Total, suffix: str = "") -> dict[str, Score]:
    """`auc`, `auc_se`, `accuracy`, `brier`, `patients`, `events`, and the points that `roc` and `calibration` read."""
    counts = total.value.reshape(2, -1)
    edges = _edges(counts.shape[1] == len(_edges(True)) + 1)
    middles = (np.append(0, edges) + np.append(edges, 1)) / 2
    patients, sd = float(counts.sum()), total.noise_sd * math.sqrt(counts.size)
    found = {"patients": Score(patients, 1, sd), "events": Score(float(counts[1].sum()), 1, sd / math.sqrt(2))}
    for name, values in (("accuracy", [middles < 0.5, middles > 0.5]), ("brier", [middles**2, (1 - middles) ** 2])):
        if patients > max(3 * sd, 0.5):
            mean = float((counts * values).sum() / patients)
            spread = float(np.linalg.norm(np.array(values) - mean))
            found[name] = Score(mean, patients, total.noise_sd * spread / patients)
    if with_error := auc_with_error(total):
        area, error = with_error
        found |= {"auc": area, "auc_se": Score(error, area.weight)}
        falling = np.maximum.accumulate(np.pad(counts[:, ::-1].cumsum(axis=1), ((0, 0), (1, 0))), axis=1)
        curve = np.interp(FALSE_POSITIVE_RATES, *(falling / falling[:, -1:]))
        found |= {f"roc/{index}": Score(float(value), area.weight) for index, value in enumerate(curve)}
    for index, inside in enumerate(np.split(np.arange(len(middles)), middles.searchsorted(RISK_GROUPS))):
        without, events = counts[:, inside].sum(axis=1)
        group_sd = total.noise_sd * math.sqrt(len(inside))
        if without + events > 0.5 and (observed := ratio(events, without + events, group_sd * math.sqrt(2))):
            noise_sd = group_sd * math.hypot(observed.value, 1 - observed.value) / observed.weight
            predicted = np.average(middles[inside], weights=np.maximum(counts[:, inside].sum(axis=0), 1e-9))
            found[f"observed/{index}"] = Score(observed.value, observed.weight, noise_sd)
            found[f"predicted/{index}"] = Score(float(predicted), observed.weight)
    return {name + suffix: score for name, score in found.items()}


def roc(found: Scores, suffix: str = "") -> FloatArray | None:
    """The sensitivity at each of `FALSE_POSITIVE_RATES`."""
    if f"roc/0{suffix}" not in found:
        return None
    return np.array([found[f"roc/{index}{suffix}"].value for index in range(len(FALSE_POSITIVE_RATES))])


def calibration(found: Scores, suffix: str = "") -> list[Group]:
    places = [index for index in range(len(RISK_GROUPS) + 1) if f"observed/{index}{suffix}" in found]
    return [Group(found[f"predicted/{index}{suffix}"].value, found[f"observed/{index}{suffix}"]) for index in places]


def auc_with_error(total: Total) -> tuple[Score, float] | None:
    """With its standard error: DeLong's, which needs only the histograms, and the noise."""
    without, events = total.value.reshape(2, -1)
    others, cases = float(without.sum()), float(events.sum())
    if min(others, cases) <= max(2 * total.noise_sd * math.sqrt(len(events)), 0.5):
        return None
    case_placements = (without.cumsum() - without / 2) / others
    other_placements = 1 - (events.cumsum() - events / 2) / cases
    area = float(events @ case_placements / cases)
    slopes = np.concatenate([(other_placements - area) / others, (case_placements - area) / cases])
    return concordance(area, cases * others, total.value, slopes, total.noise_sd, [tied_share(without + events)])


@cache
def _edges(noisy: bool) -> FloatArray:
    return np.union1d(RISK_GROUPS, _NOISY_EDGES if noisy else expit(np.linspace(-12, 12, 2000)))
