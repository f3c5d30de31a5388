"""A planning objective as a physicist writes it, such as "Brainstem: D1% <= 54 Gy", and how far a plan is from it."""

import re
from dataclasses import dataclass
from functools import cache

from rtfed.dosimetry.dvh import Dvh
from rtfed.schema.names import TARGET, standard_name
from rtfed.schema.patient import Imaging, Structure, Unusable

MOST_OUTSIDE_PERCENT = 5.0
_NUMBER = r"[0-9]{1,5}(?:\.[0-9]{1,4})?"
_FORM = re.compile(
    rf"(?P<structure>\w[\w .-]{{0,63}}?) *: *"
    rf"(?:D?(?P<summary>mean|max|min)|D(?P<volume>{_NUMBER}) *(?P<per>%|cc)|V(?P<dose>{_NUMBER}) *Gy) *"
    rf"(?P<sign>[<>]=?|[\u2264\u2265]) *(?P<limit>{_NUMBER}) *(?P<unit>Gy|%|cc)",
    re.IGNORECASE,
)
_EXAMPLES = '"PTV: D99% >= 95%", "Brainstem: D0.03cc <= 54 Gy", "Parotid_L: mean <= 26 Gy" or "Lungs: V20Gy <= 35%"'


@dataclass(frozen=True)
class Objective:
    structure: str
    """A TG-263 name, or `TARGET` for every target."""
    kind: str
    """mean, max, min, D%, Dcc or V."""
    at: float
    """The volume of a D, or the dose of a V."""
    at_least: bool
    limit: float
    unit: str
    """A dose in % is of the target's own prescription."""

    @property
    def metric(self) -> str:
        forms = {"D%": f"D{self.at:g}%", "Dcc": f"D{self.at:g}cc", "V": f"V{self.at:g}Gy"}
        return forms.get(self.kind, self.kind)

    def __str__(self) -> str:
        sign = "\u2265" if self.at_least else "\u2264"
        return (
            f"{self.structure}: {self.metric} {sign} {self.limit:g}{self.unit if self.unit == '%' else ' ' + self.unit}"
        )

    def achieved(self, imaging: Imaging) -> tuple[Structure, float] | None:
        """The value in the objective's unit; of the targets, the worst. None without the organ or a dose over it."""
        if imaging.dose is None:
            return None
        found = []
        for structure in imaging.targets if self.structure == TARGET else filter(None, [imaging.organ(self.structure)]):
            dvh = structure.region.dvh(imaging.dose)
            if dvh.outside_percent <= MOST_OUTSIDE_PERCENT:
                found.append((structure, self._value(dvh, structure.prescription_gy or 0.0)))
            elif self.structure == TARGET:
                raise Unusable(f'{dvh.outside_percent:.0f}% of "{structure.name}" lies outside the dose grid.')
        return (min if self.at_least else max)(found, key=lambda pair: pair[1], default=None)

    def deviation_percent(self, value: float) -> float:
        return 100 * (value / self.limit - 1)

    def missed(self, deviation_percent: float) -> bool:
        return deviation_percent < 0 if self.at_least else deviation_percent > 0

    def _value(self, dvh: Dvh, prescription_gy: float) -> float:
        if self.kind == "V":
            return float(dvh.percent_at_dose(self.at) if self.unit == "%" else dvh.cc_at_dose(self.at))
        if self.kind in ("D%", "Dcc"):
            dose_gy = float(dvh.dose_at_percent_gy(self.at) if self.kind == "D%" else dvh.dose_at_cc_gy(self.at))
        else:
            dose_gy = {"mean": dvh.mean_gy, "max": dvh.max_gy, "min": dvh.min_gy}[self.kind]
        return 100 * dose_gy / prescription_gy if self.unit == "%" else dose_gy


@cache
def parse(text: str) -> Objective:
    """Raises ValueError."""
    if not (match := _FORM.fullmatch(" ".join(text.split()))):
        raise ValueError(f"expected an objective such as {_EXAMPLES}")
    name = match["structure"]
    objective = Objective(
        structure=TARGET if name.upper() == TARGET else standard_name(name) or name,
        kind=(match["summary"] or "").lower() or ("V" if match["dose"] else "D" + match["per"].lower()),
        at=float(match["volume"] or match["dose"] or 0),
        at_least=match["sign"][0] in ">\u2265",
        limit=float(match["limit"]),
        unit=match["unit"].lower().replace("gy", "Gy"),
    )
    if TARGET in name.upper() and objective.structure != TARGET:
        raise ValueError(f'write "{TARGET}", which stands for every target, and the dose in % of its prescription')
    if not standard_name(name) and (sided := standard_name(f"{name} L")):
        raise ValueError(f"expected a side: {sided} or {sided.removesuffix('L')}R")
    units = ("%", "cc") if objective.kind == "V" else ("Gy", "%") if objective.structure == TARGET else ("Gy",)
    if objective.unit not in units:
        raise ValueError(f"the limit on this {objective.metric} must be in {' or '.join(units)}")
    if not 0 < objective.limit <= (1e5 if objective.unit == "cc" else 200):
        raise ValueError("the limit must be above 0, and in Gy or % at most 200")
    if objective.kind == "D%" and objective.at > 100:
        raise ValueError("a volume is at most 100%")
    return objective
