"""Which doses the patients in training received. Beyond those, the nets only extrapolate."""

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.federation.protocol import Federation
from rtfed.privacy.release import Release
from rtfed.report.cells import FEWEST
from rtfed.tasks.adaptation.methods.courses import ACTIONS_GY, LUNG, Course
from rtfed.tasks.adaptation.methods.scaling import Scaling
from rtfed.tasks.adaptation.settings import Settings

_BEYOND_EDGE = 0.1
"""The share of patients whose final lung gEUD lies beyond the edge of the data."""
_CUTS = np.arange(0, 2.1, 0.3)
"""In standard deviations of its logarithm."""
_NOISE_MARGIN, _EDGE_MARGIN = 2.5, 1.5
"""In standard deviations of the noise, which must not make a dose look better known than it is."""


def releases(settings: Settings) -> tuple[Release[Course], Release[Course]]:
    bins = np.arange(len(ACTIONS_GY[:: settings.dose_bin]))
    return Release(
        name="doses",
        summary="How many patients received each dose per fraction in the last third of the course.",
        function=lambda course, _: bins == np.rint(10 * (course.dose_gy[2] - ACTIONS_GY[0])) // settings.dose_bin,
        size=len(bins),
        clip=1.0,
        share=5,
    ), Release(
        name="lung doses",
        summary="How many patients' final lung gEUD lies in each of a few high ranges.",
        function=lambda course, cuts_gy: np.arange(len(_CUTS)) == (course.geud_gy[3, LUNG] > cuts_gy).sum() - 1,
        size=len(_CUTS),
        parameters=len(_CUTS),
        clip=1.0,
        share=4,
    )


def received(federation: Federation, settings: Settings) -> FloatArray:
    """For each dose per fraction, 1 if at least five patients received it. Under noise it may take more to show."""
    total = federation.sum(releases(settings)[0])
    shown = total.value > max(FEWEST - 0.5, 0.5 + _NOISE_MARGIN * total.noise_sd)
    return shown.repeat(settings.dose_bin)[: len(ACTIONS_GY)].astype(float)


def lung_edge_gy(federation: Federation, settings: Settings, scales: Scaling, patients: float) -> float:
    """The 90th percentile of the final lung gEUD, from a histogram. Noise moves it down."""
    cuts_gy = np.exp(scales.centre[LUNG] + _CUTS * scales.scale[LUNG])
    total = federation.sum(releases(settings)[1], cuts_gy)
    margins = _EDGE_MARGIN * total.noise_sd * np.sqrt(1 + np.arange(len(_CUTS)))
    above = (total.value[::-1].cumsum() - margins)[::-1] / patients
    return float(np.interp(-_BEYOND_EDGE, -np.minimum.accumulate(above), cuts_gy))
