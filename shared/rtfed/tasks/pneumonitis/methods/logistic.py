"""The logistic models: the regional form, which withstands noise, and the baselines on a few numbers."""

from dataclasses import dataclass

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.dosimetry.boxes import OrganDose
from rtfed.federation.local import LocalFederation
from rtfed.federation.protocol import Sites
from rtfed.learners import linear, table
from rtfed.learners.encoding import indicators
from rtfed.learners.problem import Fitted, Learner, Problem
from rtfed.learners.selection import Candidates
from rtfed.learners.validation import Validation
from rtfed.privacy.release import Release
from rtfed.schema.layout import Layout, Parts
from rtfed.tasks.pneumonitis.features import REGIONAL, Features, box_of, regional_terms
from rtfed.tasks.pneumonitis.methods.member import Member, RiskFunction
from rtfed.tasks.pneumonitis.settings import Settings

LOGISTIC = Learner(kind="logistic", steps=18)
_GRADIENT_CLIP = 1.5
"""No odds ratios are reported, so the bias of clipping is worth the lesser noise."""


@dataclass(frozen=True)
class Logistic(Member):
    dose_terms: int
    """How many of the regional terms it takes, from the first."""

    @property
    def size(self) -> int:
        return table.weight_count(LOGISTIC, self.problem().inputs)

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

    def validation(self, share: float = 1.0) -> Validation[Features] | None:
        """Not beside a network, with which it is compared on the held-out patients."""
        return Validation(self._candidates, self.problem(share)) if self.settings.model == "regional" else None

    def packed(self, weights: FloatArray) -> FloatArray:
        return self._candidates.pack(0, weights)

    def releases(self, share: float) -> list[Release[Features]]:
        validation = self.validation(share)
        return table.releases(LOGISTIC, validation.fitting if validation else self.problem(share))

    def fit(self, federation: Sites) -> Fitted:
        return table.fit_fully(LOGISTIC, self.problem(), federation)

    def alone(self, local: LocalFederation[Features]) -> FloatArray:
        return linear.fit_own(LOGISTIC, self.problem(), local)

    def adapted(self, shared: Fitted, local: LocalFederation[Features]) -> FloatArray:
        return linear.fit_own(LOGISTIC, self.problem(), local, shared)

    def risk(self, variant: str) -> RiskFunction:
        return lambda features, weights: float(table.predict(LOGISTIC, weights, self._row(features)))

    @property
    def _candidates(self) -> Candidates:
        return Candidates([LOGISTIC], self.problem().inputs)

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
        slopes, means = linear.slopes(LOGISTIC, weights, row.size)
        return row.unpack(slopes), row.unpack(means)
