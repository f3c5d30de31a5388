"""Simulated courses of adaptive lung radiotherapy at four hospitals, and the truth about each patient.

Thirty fractions, with visits in weeks 0, 2, 4 and 6. The markers reflect the hidden traits of `response`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from rtfed.arrays import BoolArray, FloatArray
from rtfed.phantoms.response import FIELD, RESPONSES, TRAITS, TUMOUR, VOLUME, Response, lkb_risk
from rtfed.schema.patient import Value

BOOSTS_GY = np.arange(10, 51) / 10
"""The doses per fraction that the last ten fractions may have."""
_LIMIT, _TOTAL_GY = 0.172, (63, 86)
"""The hospitals' protocol has this limit on the risk, and this range of the total dose."""
_MISSED_VISIT = {2: 0.06, 4: 0.02}
_MISSED_MARKER = 0.05
_LUNG_SHARE, _LUNG_SHARE_BY_VOLUME, _LUNG_SHARE_SD = 0.275, 0.10, 0.16
_TRAIT_DRAWS = ndtri(np.random.default_rng(0).permuted(np.tile((np.arange(400) + 0.5) / 400, (TRAITS, 1)), axis=1)).T

Reward = Callable[[FloatArray, FloatArray], FloatArray]
"""From the chances of local control and of pneumonitis."""


@dataclass(frozen=True)
class _Marker:
    """On a log scale: median + level . traits + exposure x (drift + reaction . traits) + an offset + noise."""

    median: float
    level: tuple[float, ...]
    drift: float
    reaction: tuple[float, ...]
    offset_sd: float
    noise_sd: float


_NONE = (0.0,) * TRAITS
MARKERS = {
    "il4": _Marker(12, (0, 0.40, 0, 0, 0), 0.10, _NONE, 0.35, 0.25),
    "il15": _Marker(4, (0.35, 0, 0, 0, 0), 0.20, (0.10, 0, 0, 0, 0), 0.30, 0.25),
    "glszm_gln": _Marker(18, (0, 0, 0.40, 0.35, 0), -0.30, (-0.10, 0, 0, 0, 0), 0.15, 0.15),
    "glrlm_rln": _Marker(700, (0, 0, 0.60, 0.25, 0), -0.45, (-0.15, 0, 0, 0, 0), 0.15, 0.15),
    "mcp1": _Marker(300, (0, 0.30, 0, 0, 0), 0.15, (0, 0.12, 0, 0, 0), 0.25, 0.18),
    "tgfb1": _Marker(9000, (0, 0.15, 0.10, 0, 0), -0.05, (0, 0.35, 0, 0, 0), 0.35, 0.18),
    "mtv": _Marker(60, (0, 0, 0.75, 0, 0), -0.60, (-0.28, 0, 0, 0, 0), 0.10, 0.12),
}


@dataclass(frozen=True)
class _Hospital:
    share: float
    traits: tuple[float, ...]
    """The case mix: the means of the traits."""
    habit_gy: float
    """What it adds to the protocol's boost."""
    unadapted: float
    """The share of patients who simply go on at their first dose per fraction."""
    unmeasured: tuple[str, ...] = ()


HOSPITALS = {
    "hospital-1": _Hospital(0.35, (0.0, 0.0, -0.1, 0.0, 0), 0.0, 0.05),
    "hospital-2": _Hospital(0.28, (-0.2, -0.2, 0.5, 0.3, 0), 0.2, 0.05),
    "hospital-3": _Hospital(0.22, (0.1, 0.4, -0.2, 0.0, 0), -0.3, 0.20),
    "hospital-4": _Hospital(0.15, (0.3, -0.2, -0.4, -0.4, 0), 0.0, 0.10, unmeasured=("il15",)),
}


@dataclass(frozen=True, eq=False)
class Truth:
    """What only the simulator knows."""

    control: FloatArray
    risk: FloatArray
    """With `control`, the patient's own probability at each of `BOOSTS_GY`."""
    protocol_gy: float
    clinic_gy: float
    informed_gy: Callable[[Reward, tuple[float, float]], float]
    """The best choice for a reward and a range of the total dose; if none is in that range, the lowest.

    It is made by someone who knows the simulator and the hospital, and the rows to week 4.
    """


def simulate(
    setting: str, site: str, seed: Sequence[int], irrelevant: Sequence[str] = ()
) -> tuple[tuple[dict[str, Value], ...], Truth]:
    """One patient's rows, and their truth.

    `setting` is one of `RESPONSES`, and `site` one of `HOSPITALS`. `irrelevant` names columns that mean nothing.
    """
    rng, hospital, response = np.random.default_rng(seed), HOSPITALS[site], RESPONSES[setting]
    traits = hospital.traits + rng.normal(size=TRAITS)
    geometry = _LUNG_SHARE_BY_VOLUME * traits[VOLUME] + rng.normal(0, _LUNG_SHARE_SD)
    plan = _Plan(response, _LUNG_SHARE * np.exp(geometry), coverage=rng.normal(1, 0.02))
    first_gy = plan.first_dose_gy()
    protocol_gy = plan.protocol_boost_gy(first_gy, plan.field(traits))
    clinic_gy = float(np.clip(round(protocol_gy + hospital.habit_gy + rng.normal(0, 0.15), 1), 1, 5))
    if rng.random() < hospital.unadapted:
        clinic_gy = first_gy

    tumour_gy, lung_gy = plan.final_gy(first_gy, np.array(clinic_gy), traits)
    geuds_gy = np.vstack([np.outer(range(3), plan.period_gy(np.array(first_gy))), [tumour_gy, lung_gy]]).tolist()
    rows: list[dict[str, Value]] = [{"local_control": None, "pneumonitis": None} for _ in geuds_gy]
    for visit, dose_gy in enumerate((first_gy, first_gy, clinic_gy, None)):
        tumour, lung = (round(geud_gy, 2) for geud_gy in geuds_gy[visit])
        rows[visit].update(week=2.0 * visit, dose_per_fraction=dose_gy, tumour_geud=tumour, lung_geud=lung)
    rows[3]["local_control"] = float(rng.random() < response.control(traits, tumour_gy))
    rows[3]["pneumonitis"] = float(rng.random() < response.risk(traits, lung_gy))

    attended = np.array([rng.random() >= _MISSED_VISIT.get(week, 0) for week in (0, 2, 4, 6)])
    exposure = np.cumsum([0, first_gy, first_gy, clinic_gy]) / 4.6
    evidence = [(_LUNG_SHARE_BY_VOLUME * np.eye(TRAITS)[[VOLUME]], np.array([geometry]), 0.0, _LUNG_SHARE_SD)]
    last_sampled = rng.random() < 0.4
    for name, marker in MARKERS.items():
        loadings = marker.level + np.outer(exposure, marker.reaction)
        deviations = loadings @ traits + rng.normal(0, marker.offset_sd) + rng.normal(0, marker.noise_sd, 4)
        seen = attended & (rng.random(4) >= _MISSED_MARKER) & (name not in hospital.unmeasured)
        seen[3] &= last_sampled
        for row, value, there in zip(rows, np.exp(deviations + exposure * marker.drift), seen, strict=True):
            row[name] = float(f"{marker.median * value:.4g}") if there else None
        evidence.append((loadings[:3][seen[:3]], deviations[:3][seen[:3]], marker.offset_sd, marker.noise_sd))
    for row, values in zip(rows, _irrelevant(rng, len(irrelevant)), strict=True):
        row.update(zip(irrelevant, values.tolist(), strict=True))

    kept = tuple(row for row, there in zip(rows, attended, strict=True) if there)

    def informed_gy(reward: Reward, total_gy: tuple[float, float]) -> float:
        draws = _posterior_draws(np.array(hospital.traits), evidence)
        values = reward(*plan.chances(first_gy, draws[:, None])).mean(axis=0)
        return float(BOOSTS_GY[np.where(_in_total_range(first_gy, *total_gy), values, -np.inf).argmax()])

    return kept, Truth(*plan.chances(first_gy, traits), protocol_gy, clinic_gy, informed_gy)


def _irrelevant(rng: np.random.Generator, count: int) -> FloatArray:
    """By visit and column. They look like markers: steady in a patient, and correlated in families of five."""
    families = np.repeat(rng.normal(0, 0.3, count // 5 + 1), 5)[:count]
    return np.asarray((20 * np.exp(families + rng.normal(0, 0.3, count) + rng.normal(0, 0.2, (4, count)))).round(3))


@dataclass(frozen=True)
class _Plan:
    """One patient's plan: how the prescribed dose turns into gEUDs."""

    response: Response
    lung_share: float
    """The mean lung dose over the prescribed one."""
    coverage: float

    def period_gy(self, dose_gy: FloatArray, field: FloatArray | float = 1.0) -> tuple[FloatArray, FloatArray]:
        """What ten fractions add to the tumour's gEUD and the lung's. Irradiated lung gets about half the dose."""
        tumour_gy, ratio_gy = self.coverage * dose_gy, self.response.lung_alpha_beta_gy
        lung_gy = 10 * field * self.lung_share * dose_gy * (0.5 * dose_gy + ratio_gy) / (2 + ratio_gy)
        return 10 * tumour_gy * (tumour_gy + 10) / 12, lung_gy

    def field(self, traits: FloatArray) -> FloatArray:
        """A tumour that has shrunk is boosted with a smaller field."""
        return np.asarray(self.response.boost_field * np.exp(-0.08 * traits[..., TUMOUR] + 0.05 * traits[..., FIELD]))

    def final_gy(self, first_gy: float, boost_gy: FloatArray, traits: FloatArray) -> tuple[FloatArray, FloatArray]:
        before, after = self.period_gy(np.array(first_gy)), self.period_gy(boost_gy, self.field(traits))
        return 2 * before[0] + after[0], 2 * before[1] + after[1]

    def chances(self, first_gy: float, traits: FloatArray) -> tuple[FloatArray, FloatArray]:
        tumour_gy, lung_gy = self.final_gy(first_gy, BOOSTS_GY, traits)
        return self.response.control(traits, tumour_gy), self.response.risk(traits, lung_gy)

    def first_dose_gy(self) -> float:
        """From 2.1 to 2.85 Gy: the more lung is in the way, the less."""
        return float(np.clip(round(2.2 * (_LUNG_SHARE / self.lung_share) ** 0.5 * 20) / 20, 2.1, 2.85))

    def protocol_boost_gy(self, first_gy: float, field: FloatArray) -> float:
        """The highest dose that keeps the population's LKB risk within the limit; if none does, the lowest."""
        lung_gy = 2 * self.period_gy(np.array(first_gy))[1] + self.period_gy(BOOSTS_GY, field)[1]
        allowed = _in_total_range(first_gy, *_TOTAL_GY)
        safe = allowed & (lkb_risk(lung_gy, 30.8, 0.37) <= _LIMIT)
        return float(BOOSTS_GY[safe].max() if safe.any() else BOOSTS_GY[allowed].min())


def _in_total_range(first_gy: float, least_gy: float, most_gy: float) -> BoolArray:
    totals_gy = np.round(20 * first_gy + 10 * BOOSTS_GY, 6)
    return np.asarray((least_gy <= totals_gy) & (totals_gy <= most_gy))


def _posterior_draws(mean: FloatArray, evidence: Sequence[tuple[FloatArray, FloatArray, float, float]]) -> FloatArray:
    """From the exact posterior of the traits. Each piece of evidence is loadings . traits + an offset + noise."""
    precision, weighted = np.eye(TRAITS), mean
    for loadings, seen, offset_sd, noise_sd in evidence:
        gain = np.linalg.solve(offset_sd**2 + noise_sd**2 * np.eye(len(seen)), loadings).T
        precision, weighted = precision + gain @ loadings, weighted + gain @ seen
    covariance = np.linalg.inv(precision)
    return np.asarray(covariance @ weighted + _TRAIT_DRAWS @ np.linalg.cholesky(covariance).T)
