"""A fitted kbp model of either kind, and what it predicts."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.federation.protocol import Federation
from rtfed.privacy.release import Release
from rtfed.tasks.kbp import band, paper, voxel
from rtfed.tasks.kbp.features import Features
from rtfed.tasks.kbp.settings import Settings


class Kind(Protocol):
    """What the modules `voxel` and `paper` both provide."""

    def weights_shape(self, settings: Settings) -> tuple[int, ...]: ...
    def dvh(self, weights: FloatArray, features: Features) -> FloatArray: ...
    def releases(self, settings: Settings) -> list[Release[Features]]: ...
    def fit(self, federation: Federation, settings: Settings, patients: float) -> FloatArray: ...
    def adapt(self, weights: FloatArray, local: Federation, settings: Settings, patients: float) -> FloatArray: ...


KINDS: dict[str, Kind] = {"voxel": voxel, "net": voxel, "paper": paper}
_HIGHEST_DOSE = 1.15


@dataclass(frozen=True, eq=False)
class Model:
    weights: FloatArray
    band: FloatArray
    ranges: FloatArray
    tradeoffs: FloatArray


@dataclass(frozen=True, eq=False)
class Prediction:
    """Each is (organ, percent)."""

    dose_gy: FloatArray
    low_gy: FloatArray
    high_gy: FloatArray


def curves(settings: Settings, weights: FloatArray, features: Features) -> FloatArray:
    """The DVHs as fractions of the highest prescription, from weights of any layout."""
    kind = KINDS[settings.model]
    return np.clip(kind.dvh(weights.reshape(kind.weights_shape(settings)), features), 0, _HIGHEST_DOSE)


def predict(settings: Settings, weights: FloatArray, band_terms: FloatArray, features: Features) -> Prediction:
    dvh = curves(settings, weights, features)
    return Prediction(*(settings.reference_gy * curve for curve in (dvh, *band.edges(band_terms, dvh))))


def weight_count(settings: Settings) -> int:
    return int(np.prod(KINDS[settings.model].weights_shape(settings)))
