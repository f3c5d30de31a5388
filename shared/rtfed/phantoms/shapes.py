"""Rounded solids, from which phantoms are put together."""

from dataclasses import dataclass, replace

import numpy as np

from rtfed.arrays import BoolArray
from rtfed.dosimetry.grid import Grid

Triple = tuple[float, float, float]


@dataclass(frozen=True)
class Solid:
    centre_mm: Triple
    radii_mm: Triple
    lean: float = 0.0
    """How far it moves towards the back for each millimetre towards the head."""
    squareness: float = 2.0
    """Along the head-foot axis: 2 is an ellipsoid, and 8 nearly a cylinder."""

    def mask(self, grid: Grid) -> BoolArray:
        z, y, x = np.ix_(
            *(
                origin + spacing * np.arange(count) - centre
                for origin, spacing, count, centre in zip(
                    grid.origin_mm, grid.spacing_mm, grid.shape, self.centre_mm, strict=True
                )
            )
        )
        along, back, side = self.radii_mm
        return np.asarray(
            (x / side) ** 2 <= 1 - np.abs(z / along) ** self.squareness - ((y - self.lean * z) / back) ** 2
        )

    def mirrored(self) -> "Solid":
        z, y, x = self.centre_mm
        return replace(self, centre_mm=(z, y, -x))

    def varied(self, rng: np.random.Generator, *, shift_mm: float, stretch: float) -> "Solid":
        z, y, x = self.centre_mm + rng.normal(0, shift_mm, 3)
        along, back, side = self.radii_mm * np.exp(rng.normal(0, stretch, 3))
        return replace(self, centre_mm=(z, y, x), radii_mm=(along, back, side))

    def grown(self, margin_mm: float) -> "Solid":
        along, back, side = np.add(self.radii_mm, margin_mm)
        return replace(self, radii_mm=(along, back, side))
