"""The range of anatomy that a model has seen, and warnings for a patient outside it."""

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.federation.protocol import Federation
from rtfed.privacy.release import Release
from rtfed.schema.layout import Layout
from rtfed.tasks.kbp.features import ORGAN_VOLUME, TARGET_VOLUME, Features
from rtfed.tasks.kbp.settings import Settings

_WORDS = (
    ("its volume is smaller", "its volume is larger"),
    ("the targets are smaller", "the targets are larger"),
    ("it lies further from the targets", "it lies closer to the targets"),
)
_SUMS = Layout(count=1, values=len(_WORDS), squares=len(_WORDS))
"""Of one organ."""
_CONSTANT = 0.4
"""Stands for 1 in the count, at the size of the measures."""
_LEAST_SD = 0.05
_SDS = 3.0
_FEWEST_PATIENTS = 5


def release(settings: Settings) -> Release[Features]:
    return Release(
        name="range",
        summary="For each organ, the mean and spread of its volume, the targets' volume and their nearness.",
        function=_sums,
        size=len(settings.organs) * _SUMS.size,
        clip=0.6 * np.sqrt(len(settings.organs)),
        share=3,
    )


def fit(federation: Federation, settings: Settings) -> FloatArray:
    """(organ, measure, lowest and highest). Noise widens a range; an organ that was hardly seen has an empty one."""
    total = federation.sum(release(settings))
    sums = _SUMS.unpack(total.value.reshape(len(settings.organs), -1))
    counts, count_sd = sums.count / _CONSTANT, total.noise_sd / _CONSTANT
    patients = np.maximum(counts, max(count_sd, 1))
    mean = sums.values / patients
    variance = np.maximum(sums.squares / patients - mean**2, _LEAST_SD**2) + (total.noise_sd / patients) ** 2
    is_seen = counts + 3 * count_sd > _FEWEST_PATIENTS - 0.5
    mean, half_width = np.where(is_seen, mean, 0), np.where(is_seen, _SDS * np.sqrt(variance), -1)
    return np.stack([mean - half_width, mean + half_width], axis=-1)


def warnings(ranges: FloatArray, features: Features, organ: int) -> list[str]:
    if any(lowest > highest for lowest, highest in ranges[organ]):
        return [f"the model saw fewer than {_FEWEST_PATIENTS} patients with this organ"]
    return [
        f"{words[int(value > highest)]} than in the patients that the model saw"
        for value, (lowest, highest), words in zip(_measures(features)[organ], ranges[organ], _WORDS, strict=True)
        if not lowest <= value <= highest
    ]


def _measures(features: Features) -> FloatArray:
    return np.column_stack([features.scalars[:, [ORGAN_VOLUME, TARGET_VOLUME]], features.prior.mean(axis=1) - 0.4])


def _sums(features: Features, _: FloatArray) -> FloatArray:
    measures = _measures(features)
    sums = np.hstack([np.full((len(measures), 1), _CONSTANT), measures, measures**2])
    return np.where(features.planned[:, None], sums, 0)
