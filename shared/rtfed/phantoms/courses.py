"""Simulated courses of adaptive lung radiotherapy at four hospitals, and the truth about each patient.

Thirty fractions, with visits in weeks 0, 2, 4 and 6. The markers reflect the hidden traits of `response`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import ndtri

from rtfed.arrays import BoolArray, FloatArray
from rtfed.phantoms.response import FIELD, RESPONSES, TRAITS, TUMOUR, VOLUME, Response, lkb_risk
from rtfed.schema.patient import Patient, Record, Value

BOOSTS_GY = np.arange(10, 51) / 10
"""The doses per fraction that the last ten fractions may have."""
_LIMIT = 0.172
_TOTAL_GY = 63, 86
_MISSED_VISIT = {2: 0.06, 4: 0.02}
_MISSED_MARKER = 0.05
_LUNG_SHARE, _LUNG_SHARE_BY_VOLUME, _LUNG_SHARE_SD = 0.275, 0.10, 0.16
_TRAIT_DRAWS = ndtri(np.random.default_rng(0).permuted(np.tile((np.arange(400) + 0.5) / 400, (TRAITS, 1)), axis=1)).T


@dataclass(frozen=True)
class _Marker:
    """On a log scale: median + level . traits + exposure x (drift + reaction . traits) + an own offset + noise."""

    median: float
    level: tuple[float, ...]
    drift: float
    reaction: tuple[float, ...]
    own_sd: float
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
    first_gy: float
    """The total of the first twenty fractions."""
    protocol_gy: float
    clinic_gy: float
    informed_gy: Mapping[str, float]
    """By reward, the best choice for someone who knows the simulator and the hospital, and sees the rows to week 4."""


@dataclass(frozen=True, kw_only=True)
class KnownPatient(Patient):
    """A simulated patient to score a policy on. No model is trained on one."""

    truth: Truth


def true_reward(kind: str, control: FloatArray, risk: FloatArray) -> FloatArray:
    gain = control * (1 - risk) if kind == "cure" else np.sqrt(control) * (1 - 0.8 * risk)
    return np.asarray(gain * (risk < _LIMIT))


def hospital_records(setting: str, *, count: int, seed: int, irrelevant: Sequence[str] = ()) -> dict[str, list[Record]]:
    """Patients to train on, with nothing but their rows. `irrelevant` names further columns, which mean nothing."""
    ends = np.rint(count * np.cumsum([0, *(hospital.share for hospital in HOSPITALS.values())])).astype(int)
    return {
        name: [_record(setting, name, (seed, 0, number), irrelevant, known=False) for number in range(first, end)]
        for name, first, end in zip(HOSPITALS, ends[:-1], ends[1:], strict=True)
    }


def known_records(setting: str, *, count: int, seed: int, irrelevant: Sequence[str] = ()) -> list[Record]:
    """Other patients of the same hospitals, each with their truth."""
    shares = [hospital.share for hospital in HOSPITALS.values()]
    names = np.random.default_rng(seed).choice(list(HOSPITALS), count, p=shares).tolist()
    return [_record(setting, name, (seed, 1, number), irrelevant, known=True) for number, name in enumerate(names)]


def _record(setting: str, site: str, key: tuple[int, int, int], irrelevant: Sequence[str], *, known: bool) -> Record:
    patient_id = f"simulated-{'scored-' * known}{key[-1] + 1}"
    return Record(patient_id, partial(_patient, patient_id, setting, site, key, tuple(irrelevant), known=known))


def _patient(
    patient_id: str, setting: str, site: str, key: Sequence[int], irrelevant: Sequence[str], *, known: bool
) -> Patient:
    rng, hospital, response = np.random.default_rng(key), HOSPITALS[site], RESPONSES[setting]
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
    belief = _Belief(np.array(hospital.traits))
    belief.see(_LUNG_SHARE_BY_VOLUME * np.eye(TRAITS)[[VOLUME]], np.array([geometry]), 0, _LUNG_SHARE_SD)
    last_sampled = rng.random() < 0.4
    for name, marker in MARKERS.items():
        loadings = marker.level + np.outer(exposure, marker.reaction)
        deviations = loadings @ traits + rng.normal(0, marker.own_sd) + rng.normal(0, marker.noise_sd, 4)
        seen = attended & (rng.random(4) >= _MISSED_MARKER) & (name not in hospital.unmeasured)
        seen[3] &= last_sampled
        for row, value, there in zip(rows, np.exp(deviations + exposure * marker.drift), seen, strict=True):
            row[name] = float(f"{marker.median * value:.4g}") if there else None
        if known:
            belief.see(loadings[:3][seen[:3]], deviations[:3][seen[:3]], marker.own_sd, marker.noise_sd)
    for row, values in zip(rows, _irrelevant(rng, len(irrelevant)), strict=True):
        row.update(zip(irrelevant, values.tolist(), strict=True))

    kept = tuple(row for row, there in zip(rows, attended, strict=True) if there)
    if not known:
        return Patient(patient_id, clinical=kept[0], rows=kept)
    informed_gy = plan.best_boosts_gy(first_gy, belief.draws())
    truth = Truth(*plan.chances(first_gy, traits), 20 * first_gy, protocol_gy, clinic_gy, informed_gy)
    return KnownPatient(patient_id, clinical=kept[0], rows=kept, truth=truth)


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
        allowed = in_total_range(20 * first_gy)
        safe = allowed & (lkb_risk(lung_gy, 30.8, 0.37) <= _LIMIT)
        return float(BOOSTS_GY[safe].max() if safe.any() else BOOSTS_GY[allowed].min())

    def best_boosts_gy(self, first_gy: float, draws: FloatArray) -> dict[str, float]:
        allowed, chances = in_total_range(20 * first_gy), self.chances(first_gy, draws[:, None])
        values = {kind: true_reward(kind, *chances).mean(axis=0) for kind in ("cure", "control")}
        return {kind: float(BOOSTS_GY[allowed][value[allowed].argmax()]) for kind, value in values.items()}


def in_total_range(first_gy: float) -> BoolArray:
    totals_gy = np.round(first_gy + 10 * BOOSTS_GY, 6)
    return np.asarray((_TOTAL_GY[0] <= totals_gy) & (totals_gy <= _TOTAL_GY[1]))


class _Belief:
    """The exact posterior of the traits. All that is seen of them is linear, with Gaussian noise."""

    def __init__(self, mean: FloatArray) -> None:
        self._precision, self._weighted = np.eye(TRAITS), mean

    def see(self, loadings: FloatArray, seen: FloatArray, shared_sd: float, own_sd: float) -> None:
        gain = np.linalg.solve(shared_sd**2 + own_sd**2 * np.eye(len(seen)), loadings).T
        self._precision, self._weighted = self._precision + gain @ loadings, self._weighted + gain @ seen

    def draws(self) -> FloatArray:
        covariance = np.linalg.inv(self._precision)
        return np.asarray(covariance @ self._weighted + _TRAIT_DRAWS @ np.linalg.cholesky(covariance).T)
