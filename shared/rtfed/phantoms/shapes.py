"""Rounded solids, from which phantoms are put together."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from rtfed.arrays import BoolArray, FloatArray
from rtfed.dosimetry.grid import Grid

Triple = tuple[float, float, float] | FloatArray


@dataclass(frozen=True, eq=False)
class Solid:
    centre_mm: Triple
    radii_mm: Triple
    lean: float = 0.0
    """How far it moves towards the back for each millimetre towards the head."""
    squareness: float = 2.0
    """Along the head-foot axis: 2 is an ellipsoid, and 8 nearly a cylinder."""

    def mask(self, grid: Grid) -> BoolArray:
        axes = zip(np.indices(grid.shape, sparse=True), grid.origin_mm, grid.spacing_mm, self.centre_mm, strict=True)
        z, y, x = (origin + spacing * index - centre for index, origin, spacing, centre in axes)
        along, back, side = self.radii_mm
        return np.asarray(
            (x / side) ** 2 <= 1 - np.abs(z / along) ** self.squareness - ((y - self.lean * z) / back) ** 2
        )

    def mirrored(self) -> "Solid":
        return replace(self, centre_mm=np.multiply(self.centre_mm, (1, 1, -1)))

    def varied(self, rng: np.random.Generator, *, shift_mm: float, stretch: float) -> "Solid":
        centre_mm = self.centre_mm + rng.normal(0, shift_mm, 3)
        return replace(self, centre_mm=centre_mm, radii_mm=np.exp(rng.normal(0, stretch, 3)) * self.radii_mm)

    def grown(self, margin_mm: float | Triple) -> "Solid":
        return replace(self, radii_mm=np.add(self.radii_mm, margin_mm))


def union(solids: Iterable[Solid], grid: Grid) -> BoolArray:
    return np.asarray(np.any([solid.mask(grid) for solid in solids], axis=0))


def centred_grid(extent_mm: Triple, spacing_mm: tuple[float, float, float]) -> Grid:
    shape = np.divide(extent_mm, spacing_mm).astype(int)
    return Grid(tuple(shape.tolist()), spacing_mm, tuple((-(shape - 1) * spacing_mm / 2).tolist()))
