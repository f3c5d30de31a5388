"""The logistic models: the regional form, which withstands noise, and the baselines on a few numbers."""

from dataclasses import dataclass

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.dosimetry.boxes import OrganDose
from rtfed.federation.protocol import Sites
from rtfed.learners import linear, table
from rtfed.learners.encoding import indicators
from rtfed.learners.problem import Learner, Problem
from rtfed.privacy.release import Release
from rtfed.schema.layout import Layout, Parts
from rtfed.tasks.pneumonitis.features import REGIONAL, Features, box_of, regional_terms
from rtfed.tasks.pneumonitis.methods.member import Member, RiskFunction
from rtfed.tasks.pneumonitis.settings import Settings

_LOGISTIC = Learner(kind="logistic", steps=18)
_GRADIENT_CLIP = 1.5
"""No odds ratios are reported, so the bias of clipping is worth the lesser noise."""


@dataclass(frozen=True)
class Logistic(Member):
    dose_terms: int
    """How many of the regional terms it takes, from the first."""

    @property
    def size(self) -> int:
        return table.weight_count(_LOGISTIC, self.problem().inputs)

    def problem(self, share: float = 1.0) -> Problem[Features]:
        inputs = self.settings.inputs if self.clinical else ()
        return Problem(
            name=self.name,
            inputs=len(inputs) + self.dose_terms,
            example=lambda features: (self._row(features), float(features.event)),
            noisy=self.settings.noisy,
            share=share,
            indicators=indicators(inputs),
            gradient_clip=_GRADIENT_CLIP,
        )

    def releases(self, share: float) -> list[Release[Features]]:
        return table.releases(_LOGISTIC, self.problem(share))

    def fit(self, federation: Sites) -> FloatArray:
        return table.fit(_LOGISTIC, self.problem(), federation)

    def adapt(self, weights: FloatArray, local: Sites) -> FloatArray:
        return table.adapt(_LOGISTIC, weights, self.problem(), local)

    def risk(self, variant: str) -> RiskFunction:
        return lambda features, weights: float(table.predict(_LOGISTIC, weights, self._row(features)))

    def _row(self, features: Features) -> FloatArray:
        return np.concatenate([features.clinical if self.clinical else (), features.regional[: self.dose_terms]])


class Regional(Logistic):
    def __init__(self, settings: Settings) -> None:
        super().__init__("regional", "Regional dose and clinical", settings, clinical=True, dose_terms=REGIONAL.size)

    def usual_clinical(self, weights: FloatArray) -> FloatArray:
        """The released means of the clinical inputs."""
        _, means = self._slopes_and_means(weights)
        return means.clinical

    def dose_map(self, weights: FloatArray, features: Features, organ: OrganDose) -> FloatArray:
        """What the dose in each voxel of the box adds to the log odds. It is exact, as each term is a voxel mean."""
        slopes, _ = self._slopes_and_means(weights)
        box = box_of(organ, self.settings)
        per_cc = slopes.dose @ regional_terms(organ) / (len(organ.voxels) * organ.grid.voxel_cc)
        return organ.averaged(per_cc, box) * box.voxel_cc

    def _slopes_and_means(self, weights: FloatArray) -> tuple[Parts, Parts]:
        row = Layout(clinical=self.clinical_inputs, dose=REGIONAL)
        slopes, means = linear.slopes(_LOGISTIC, weights, row.size)
        return row.unpack(slopes), row.unpack(means)
