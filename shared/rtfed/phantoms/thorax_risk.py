"""Simulated clinical columns, and the risk model from which simulated outcomes are drawn. No part of it is evidence.

    local damage = 1 / (1 + (20 Gy / dose)^3)
    damage       = its mean over the organ, weighted by exp(-1.5 height); height is -1 at the base and 1 at the top
    log odds     = intercept + slope x damage + the clinical terms

The models are measured against this, so a change here voids every figure in the docs.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit

from rtfed.arrays import FloatArray
from rtfed.schema.patient import Value

OUTCOME, TRUE_RISK = "pneumonitis", "true_risk"
LOCATIONS = ("upper", "middle", "lower")
_HALF_DAMAGE_GY, _STEEPNESS, _BASE_OVER_TOP = 20.0, 3, 1.5


@dataclass(frozen=True)
class RiskModel:
    """The slope gives damage a spread of about 1.7 in log odds, and the intercept gives about 22% events."""

    intercept: float
    slope: float


LUNGS = RiskModel(intercept=-5.3, slope=17.0)
PAROTIDS = RiskModel(intercept=-11.9, slope=13.0)


def damage(dose_gy: FloatArray, z_mm: FloatArray) -> float:
    """From the dose and the head-foot position of each of the organ's voxels."""
    local = dose_gy**_STEEPNESS / (dose_gy**_STEEPNESS + _HALF_DAMAGE_GY**_STEEPNESS)
    height = 2 * (z_mm - z_mm.min()) / max(np.ptp(z_mm), 1e-9) - 1
    return float(np.average(local, weights=np.exp(-_BASE_OVER_TOP * height)))


def clinical_log_odds(clinical: Mapping[str, Any]) -> float:
    """Five of the fifteen columns matter in themselves."""
    return float(
        0.08 * (clinical["age"] - 66)
        + 0.55 * (clinical["immunotherapy_cycles"] - 4)
        + 1.0 * clinical["concurrent_chemotherapy"]
        - 0.8 * clinical["smoker"]
        - 0.02 * (clinical["immunotherapy_interval"] - 35)
    )


def with_outcome(
    clinical: Mapping[str, Value], organ_damage: float, model: RiskModel, rng: np.random.Generator
) -> dict[str, Value]:
    risk = float(expit(model.intercept + model.slope * organ_damage + clinical_log_odds(clinical)))
    return {**clinical, OUTCOME: float(rng.random() < risk), TRUE_RISK: round(risk, 6)}


def drawn_clinical(
    rng: np.random.Generator,
    *,
    mean_age: float = 66,
    concurrent_share: float = 0.6,
    location_shares: tuple[float, float, float] = (0.3, 0.4, 0.3),
) -> dict[str, Any]:
    """All columns but the PTV's volume, which is measured."""

    def yes(chance: float) -> float:
        return float(rng.random() < chance)

    male = yes(0.85)
    stage = int(rng.choice(3, p=(0.2, 0.55, 0.25)))
    return {
        "age": float(np.clip(round(rng.normal(mean_age, 8)), 35, 90)),
        "sex": "male" if male else "female",
        "smoker": yes(0.65 if male else 0.15),
        "t_stage": ("T1-2", "T3", "T4")[stage],
        "n_stage": str(rng.choice(("N0", "N1", "N2-3"), p=(0.2, 0.4, 0.4))),
        "tumour_location": str(rng.choice(LOCATIONS, p=location_shares)),
        "tumour_length": float(np.clip(round(rng.lognormal(np.log(4.5 + stage), 0.3), 1), 2, 13)),
        "chemotherapy_regimen": "taxane and platinum" if yes(0.8) else "other",
        "immunotherapy_drug": "PD-1" if yes(0.85) else "PD-L1",
        "immunotherapy_cycles": float(min(2 + rng.negative_binomial(2, 0.5), 12)),
        "immunotherapy_interval": float(min(round(rng.gamma(2.5, 14)), 150)),
        "concurrent_chemotherapy": yes(concurrent_share),
        "consolidation_immunotherapy": yes(0.45),
        "consolidation_chemotherapy": yes(0.3),
    }
