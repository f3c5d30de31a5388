"""Patients made to stand out as far as the gate lets anyone."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.privacy.budget import Allowance
from rtfed.privacy.release import clipped_sum

_FAR_PAST_THE_CLIP = 100


def extreme_versions(features: Any) -> Iterator[Any]:
    """The patient with each array in turn, and then with all, made absurd."""
    arrays = {field.name: np.asarray(getattr(features, field.name)) for field in fields(features)}
    floats = {name: array for name, array in arrays.items() if array.dtype.kind == "f"}
    with np.errstate(all="ignore"):
        yield from (replace(features, **{name: array * 1e4 + 1e3}) for name, array in floats.items())
        for factor in (-50, 1e18, np.inf, np.nan):
            yield replace(features, **{name: (array + 1) * factor for name, array in floats.items()})
    yield replace(features, **{name: np.zeros(0) for name in arrays})


def loudest(patients: Sequence[Any], allowances: Sequence[Allowance], parameters: Mapping[str, FloatArray]) -> Any:
    """Of the patients and their extreme versions, the one who fills most of the plan's clips and overshoots most."""

    def loudness(features: Any) -> float:
        total = 0.0
        for item in allowances:
            release = item.release
            value = clipped_sum(release, [features], parameters[release.name], bound=_FAR_PAST_THE_CLIP * item.bound)
            clips = float(np.linalg.norm(value)) / item.bound
            total += release.share * (min(clips, 1) ** 2 + 0.1 * clips / _FAR_PAST_THE_CLIP)
        return total

    return max((version for patient in patients for version in (patient, *extreme_versions(patient))), key=loudness)
