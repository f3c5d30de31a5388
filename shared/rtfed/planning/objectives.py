"""A planning objective as a physicist writes it, such as "Brainstem: D1% <= 54 Gy", and how far a plan is from it."""

import re
from dataclasses import dataclass
from functools import cache

from rtfed.anatomy.names import TARGET, standard_name
from rtfed.dosimetry.dvh import MOST_OUTSIDE_PERCENT
from rtfed.dosimetry.metrics import DvhMetric, metric_named
from rtfed.schema.patient import Imaging, Unusable

_FORM = re.compile(
    r"(?P<structure>\w[\w .-]*?) ?: ?(?P<metric>[^:<>]+?) ?(?P<sign>[<>]=?|[\u2264\u2265]) ?"
    r"(?P<limit>[0-9]{1,5}(\.[0-9]{1,2})?) ?(?P<unit>Gy|%|cc)",
    re.IGNORECASE,
)
_EXAMPLES = '"PTV: D99% >= 95%", "Brainstem: D0.03cc <= 54 Gy", "Parotid_L: mean <= 26 Gy" or "Lungs: V20Gy <= 35%"'


@dataclass(frozen=True)
class Achieved:
    """How a plan stands against one objective."""

    structure: str
    """Under the input's own name."""
    value: float
    """In the objective's unit."""
    deviation_percent: float
    """100 (value / limit - 1)."""
    missed: bool


@dataclass(frozen=True)
class Objective:
    structure: str
    """A TG-263 name, or `TARGET` for every target."""
    metric_name: str
    limit: float
    unit: str = "Gy"
    """A dose in % is of the target's own prescription."""
    at_least: bool = False
    priority: int | None = None
    """For an optimiser."""

    @property
    def metric(self) -> DvhMetric:
        metric = metric_named(f"{self.structure}:{self.metric_name}")
        assert metric is not None
        return metric

    def __str__(self) -> str:
        sign, space = "\u2265" if self.at_least else "\u2264", "" if self.unit == "%" else " "
        return f"{self.structure}: {self.metric_name} {sign} {self.limit:.7g}{space}{self.unit}"

    def achieved(self, imaging: Imaging) -> Achieved | None:
        """Of the targets, the worst counts. None without the organ or a dose over it."""
        if imaging.dose is None:
            return None
        if self.metric.scale and not imaging.fractions:
            raise Unusable(f'"{self}" needs the number of fractions. Export the plan too.')
        found = []
        for structure in imaging.targets if self.structure == TARGET else filter(None, [imaging.organ(self.structure)]):
            dvh = structure.region.dvh(imaging.dose)
            if dvh.outside_percent <= MOST_OUTSIDE_PERCENT:
                value = self.metric.of(dvh, imaging.fractions or 1, self.unit)
                if self.unit not in self.metric.units:
                    value = 100 * value / (structure.prescription_gy or 1)
                deviation = 100 * (value / self.limit - 1)
                found.append(Achieved(structure.name, value, deviation, self.missed(deviation)))
            elif self.structure == TARGET:
                raise Unusable(f'{dvh.outside_percent:.0f}% of "{structure.name}" lies outside the dose grid.')
        return (min if self.at_least else max)(found, key=lambda result: result.value, default=None)

    def missed(self, deviation_percent: float) -> bool:
        return deviation_percent < 0 if self.at_least else deviation_percent > 0


@cache
def parse(text: str) -> Objective:
    """Raises ValueError."""
    if not (match := _FORM.fullmatch(" ".join(text.split()))):
        raise ValueError(f"expected an objective such as {_EXAMPLES}")
    limit, unit = float(match["limit"]), match["unit"].lower().replace("gy", "Gy")
    objective = Objective(_structure(match["structure"]), match["metric"], limit, unit, match["sign"][0] in ">\u2265")
    metric = objective.metric
    relative = objective.structure == TARGET and metric.units == ("Gy",) and not metric.scale
    units = (*metric.units, "%") if relative else metric.units
    if unit not in units:
        raise ValueError(f"the limit on this {match['metric']} must be in {' or '.join(units)}")
    if limit == 0 or (limit > 200 and unit != "cc"):
        raise ValueError("the limit must be above 0, and in Gy or % at most 200")
    return objective


def _structure(name: str) -> str:
    if name.upper() == TARGET:
        return TARGET
    if TARGET in name.upper():
        raise ValueError(f'write "{TARGET}", which stands for every target, and the dose in % of its prescription')
    if not standard_name(name) and (sided := standard_name(f"{name} L")):
        raise ValueError(f"expected a side: {sided} or {sided.removesuffix('L')}R")
    return standard_name(name) or name
