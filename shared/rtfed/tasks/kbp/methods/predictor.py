"""The part of a kbp model that predicts DVHs with their band, and that requests therefore carry to the sites.

On each side, the band's width at a predicted dose d of organ o is 0.001 + exp(f(d) + g(o)), where f is piecewise
linear. Doses are fractions of the highest prescription. `band` fits the terms of f and g.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Protocol

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.federation.protocol import Federation
from rtfed.privacy.release import Release
from rtfed.schema.layout import Layout
from rtfed.tasks.kbp.features import Features
from rtfed.tasks.kbp.methods import paper, voxel
from rtfed.tasks.kbp.settings import Settings
from rtfed.voxel_dose.backbone import BACKBONE, Backbone, first

KNOTS = np.array([0.0, 0.05, 0.2, 0.5, 0.8, 1.05])
_FIRST_LOG_WIDTHS = np.log([0.004, 0.025, 0.07, 0.08, 0.06, 0.025])
"""At the knots, while all terms are zero."""
_LEAST_WIDTH = 0.001
"""Keeps the band open where the dose is zero, so that a planned zero counts as covered."""
_HIGHEST_DOSE = 1.15


class Method(Protocol):
    """What the modules `voxel` and `paper` both provide."""

    def weights_shape(self, settings: Settings) -> tuple[int, ...]: ...
    def dvh(self, weights: FloatArray, backbone: Backbone, features: Features) -> FloatArray: ...
    def releases(self, settings: Settings) -> list[Release[Features]]: ...
    def fit(self, federation: Federation, settings: Settings, patients: float) -> FloatArray: ...
    def adapt(
        self, weights: FloatArray, backbone: Backbone, local: Federation, settings: Settings, patients: float
    ) -> FloatArray: ...


METHODS: dict[str, Method] = {"voxel": voxel, "net": voxel, "paper": paper}


@dataclass(frozen=True, eq=False)
class Curves:
    """One patient's predicted DVHs and their band. Each is (organ, percent)."""

    dose_gy: FloatArray
    low_gy: FloatArray
    high_gy: FloatArray


@dataclass(frozen=True, eq=False, kw_only=True)
class Predictor:
    weights: FloatArray
    band: FloatArray
    """For the lower side and the upper, the `band_terms`."""
    backbone: Backbone = field(default_factory=first)
    """The default is for files of format 1, which do not hold theirs."""

    def relative(self, features: Features, settings: Settings) -> tuple[FloatArray, FloatArray, FloatArray]:
        """The DVHs and the band's two edges, over the highest prescription. Each is monotone and never negative."""
        dvh = np.clip(METHODS[settings.model].dvh(self.weights, self.backbone, features), 0, _HIGHEST_DOSE)
        terms = band_terms(len(dvh)).unpack(self.band)
        by_dose = [np.interp(dvh, KNOTS, side) for side in terms.by_dose + _FIRST_LOG_WIDTHS]
        below, above = _LEAST_WIDTH + np.exp(by_dose + terms.by_organ[..., None])
        low = np.minimum.accumulate(np.maximum(dvh - below, 0), axis=1)
        return dvh, low, np.minimum.accumulate(dvh + above, axis=1)

    def curves(self, features: Features, settings: Settings) -> Curves:
        return Curves(*(settings.reference_gy * curve for curve in self.relative(features, settings)))

    def packed(self, settings: Settings) -> FloatArray:
        backbone = () if settings.model == "paper" else self.backbone.packed()
        return request(settings).pack(band=self.band, weights=self.weights, backbone=backbone)


@cache
def band_terms(organs: int) -> Layout:
    """Of one side."""
    return Layout(by_dose=len(KNOTS), by_organ=organs)


def request(settings: Settings) -> Layout:
    """The parameters of a release that needs the predictions. The paper's model uses no backbone."""
    weights, backbone = METHODS[settings.model].weights_shape(settings), 0 if settings.model == "paper" else BACKBONE
    return Layout(band=(2, band_terms(len(settings.organs)).size), weights=weights, backbone=backbone)


def with_predictor(
    function: Callable[[Features, Predictor], FloatArray], settings: Settings
) -> Callable[[Features, FloatArray], FloatArray]:
    """`function` as that of a release whose parameters are a `request`."""
    layout = request(settings)

    def of_parameters(features: Features, parameters: FloatArray) -> FloatArray:
        parts = layout.unpack(parameters)
        backbone = Backbone.unpacked(parts.backbone) if len(parts.backbone) else first()
        return function(features, Predictor(weights=parts.weights, band=parts.band, backbone=backbone))

    return of_parameters
