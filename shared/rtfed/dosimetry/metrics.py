"""DVH columns, named as physicists write them: `Mandible:D30%`, `Lungs:V20Gy`, `Rectum:gEUD(8) EQD2(3)`."""

import re
from dataclasses import dataclass
from functools import cache

import numpy as np

from rtfed.dosimetry.dvh import Dvh

_NUMBER = r"\d+(?:\.\d+)?"
_METRIC = re.compile(
    rf"(?:d?(?P<plain>mean|max|min)|(?P<volume>volume)|d(?P<percent>{_NUMBER})%|d(?P<cc>{_NUMBER})cc"
    rf"|v(?P<gy>{_NUMBER})gy|geud\((?:a=)?(?P<a>-?{_NUMBER})\))?(?:(?P<scale>eqd2|bed)\((?P<ratio>{_NUMBER})\))?"
)
FORMS = "mean, max, min, volume, D30%, D2cc, V20Gy or gEUD(8), with or without EQD2(3) or BED(10) after it"


@dataclass(frozen=True)
class DvhMetric:
    structure: str
    kind: str
    """mean, max, min, volume, percent (Dx%), cc (Dxcc), gy (VxGy) or a (gEUD)."""
    amount: float = 0.0
    scale: str | None = None
    """eqd2 or bed: each dose is converted before the metric is read."""
    alpha_beta_gy: float = 0.0

    @property
    def units(self) -> tuple[str, ...]:
        """Those that it can be given in, the usual one first."""
        return {"volume": ("cc",), "gy": ("%", "cc")}.get(self.kind, ("Gy",))

    def of(self, dvh: Dvh, fractions: int, unit: str) -> float:
        """`unit` is one of `units`."""
        if self.scale:
            dvh = (dvh.eqd2 if self.scale == "eqd2" else dvh.bed)(fractions, alpha_beta_gy=self.alpha_beta_gy)
        match self.kind:
            case "percent":
                return float(dvh.dose_at_percent_gy(self.amount))
            case "cc":
                return float(dvh.dose_at_cc_gy(self.amount))
            case "gy":
                return float((dvh.cc_at_dose if unit == "cc" else dvh.percent_at_dose)(self.amount))
            case "a":
                return dvh.geud_gy(self.amount)
        return float(getattr(dvh, "volume_cc" if self.kind == "volume" else f"{self.kind}_gy"))


@cache
def metric_named(name: str) -> DvhMetric | None:
    """None for a name without a colon. Raises ValueError if what follows the colon is no metric."""
    structure, colon, text = name.rpartition(":")
    if not colon:
        return None
    match = _METRIC.fullmatch("".join(text.lower().split()))
    found = {key: value for key, value in match.groupdict().items() if value} if match else {}
    if not found or not structure.strip() or float(found.get("percent", 0)) > 100 or float(found.get("ratio", 1)) == 0:
        raise ValueError(f'"{name}" has a colon, so it should be a structure and then {FORMS}')
    kind = next((key for key in ("percent", "cc", "gy", "a") if key in found), None)
    plain = found.get("plain") or found.get("volume") or "mean"
    amount = float(found[kind]) if kind else 0.0
    return DvhMetric(structure.strip(), kind or plain, amount, found.get("scale"), float(found.get("ratio", 0)))


def together(first: Dvh, second: Dvh) -> Dvh:
    """The DVH of two structures that do not overlap."""
    doses = np.linspace(min(first.min_gy, second.min_gy), max(first.max_gy, second.max_gy), 2000)
    volume_cc, covered_cc = first.volume_cc + second.volume_cc, first.covered_cc + second.covered_cc
    percent = 100 * (first.cc_at_dose(doses) + second.cc_at_dose(doses)) / covered_cc
    return Dvh(np.append(doses, doses[-1]), np.append(percent, 0), volume_cc, 100 * (1 - covered_cc / volume_cc))
