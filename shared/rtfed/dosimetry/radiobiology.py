"""The linear-quadratic model, for a dose given in equal fractions."""

from typing import TypeVar

from rtfed.arrays import FloatArray

Dose = TypeVar("Dose", float, FloatArray)


def bed_gy(total_gy: Dose, fractions: int, *, alpha_beta_gy: float) -> Dose:
    """The biologically effective dose: the dose in vanishingly small fractions with the same effect."""
    if fractions < 1 or alpha_beta_gy <= 0:
        raise ValueError(f"fractions ({fractions}) and alpha_beta_gy ({alpha_beta_gy}) must be positive")
    return total_gy * (1 + total_gy / fractions / alpha_beta_gy)


def eqd2_gy(total_gy: Dose, fractions: int, *, alpha_beta_gy: float) -> Dose:
    """The dose in 2 Gy fractions with the same effect."""
    return bed_gy(total_gy, fractions, alpha_beta_gy=alpha_beta_gy) / (1 + 2 / alpha_beta_gy)
