"""HybridNet, and the same network on the dose alone. The released means and spreads come first in its weights."""

from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache, partial
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, logit

from rtfed.arrays import FloatArray
from rtfed.dosimetry.boxes import OrganDose
from rtfed.federation.protocol import Federation
from rtfed.learners import scaling
from rtfed.learners.problem import Fitted, Problem
from rtfed.nets.deferred import Deferred
from rtfed.nets.sizes import hybrid_size
from rtfed.privacy.release import Release
from rtfed.privacy.training import Training
from rtfed.schema.layout import Layout, Parts
from rtfed.tasks.pneumonitis.features import Features
from rtfed.tasks.pneumonitis.methods.logistic import Logistic
from rtfed.tasks.pneumonitis.methods.member import Member, RiskFunction
from rtfed.tasks.pneumonitis.settings import Network

if TYPE_CHECKING:
    from torch import Tensor, nn

    from rtfed.nets.objective import Objective

_DOSE_UNIT_GY, _CLINICAL_UNIT_SD = 5.0, 4.0
"""The network's inputs are in these units. Twenty clinical inputs at full size would drown one dose at the start."""
_ADAPTING_PACE = 0.25
_MAP_STEPS = 12


@dataclass(frozen=True)
class Hybrid(Member):
    @property
    def size(self) -> int:
        return self._layout.size

    def releases(self, share: float) -> list[Release[Features]]:
        return [*scaling.releases(self._problem(share)), self._training(share)]

    def fit(self, federation: Federation) -> Fitted:
        scale = scaling.measure(self._problem(), federation)
        log_odds = logit(np.clip(scale.label_mean, 0.02, 0.98))
        public = _public(self.clinical_inputs).pack(log_odds=log_odds, centre=scale.centre, spread=scale.spread)
        start = self._objective.built.initial(federation.rng)
        trained = federation.train(self._training(), start, scale.patients, public)
        return Fitted(self._layout.pack(public=public, network=trained))

    def adapted(self, shared: Fitted, local: Federation) -> FloatArray:
        start = self._layout.unpack(shared.weights)
        usual = self.settings.network.schedule
        gentle = {"adam_rate": _ADAPTING_PACE * usual.adam_rate, "local_rate": _ADAPTING_PACE * usual.local_rate}
        training = replace(self._training(), schedule=usual.model_copy(update=gentle))
        patients = scaling.measure(self._problem(), local).patients
        trained = local.train(training, start.network, patients, start.public)
        return self._layout.pack(public=start.public, network=trained)

    def risk(self, variant: str) -> RiskFunction:
        def risk(features: Features, weights: FloatArray) -> float:
            import torch

            network, volume, clinical = self._applied(weights, features)
            with torch.no_grad():
                return float(expit(self._released(weights).log_odds + float(network(volume, clinical))))

        return risk

    def usual_clinical(self, weights: FloatArray) -> FloatArray:
        """The released means of the clinical inputs."""
        return self._released(weights).centre

    def dose_map(self, weights: FloatArray, features: Features, organ: OrganDose) -> FloatArray:
        """Integrated gradients (Sundararajan, Taly and Yan 2017), from the same organ with no dose."""
        import torch

        network, volume, clinical = self._applied(weights, features)
        _, undosed, _ = self._applied(weights, replace(features, dose_gy=np.zeros_like(features.dose_gy)))
        slope = torch.zeros_like(volume)
        for step in range(_MAP_STEPS):
            between = torch.lerp(undosed, volume, (step + 0.5) / _MAP_STEPS).requires_grad_()
            slope += torch.autograd.grad(network(between, clinical), between)[0] / _MAP_STEPS
        return (slope * (volume - undosed)).sum(dim=0).cpu().numpy()

    @cached_property
    def _objective(self) -> Deferred[Features]:
        return _objective(self.settings.network, self.clinical_inputs)

    @cached_property
    def _layout(self) -> Layout:
        return Layout(public=_public(self.clinical_inputs), network=self._objective.size)

    def _problem(self, share: float = 1.0) -> Problem[Features]:
        return Logistic(self.name, self.label, self.settings, self.clinical, dose_terms=0).problem(share)

    def _training(self, share: float = 1.0) -> Training[Features]:
        return Training(
            name=f"{self.name}: network",
            summary="The direction in which the network's weights should move to fit the outcomes better.",
            objective=self._objective,
            schedule=self.settings.network.schedule,
            clip=self.settings.network.clip,
            share=share * (1 - scaling.NOISY_SHARE),
        )

    def _released(self, weights: FloatArray) -> Parts:
        return _public(self.clinical_inputs).unpack(self._layout.unpack(weights).public)

    def _applied(self, weights: FloatArray, features: Features) -> "tuple[nn.Module, Tensor, Tensor]":
        import torch

        volume, clinical = (
            torch.tensor(array, dtype=torch.float32, device=self._objective.built.device)
            for array in _inputs(self.settings.network, features, self._released(weights))
        )
        return self._objective.built.loaded(self._layout.unpack(weights).network), volume, clinical


@cache
def _public(clinical: int) -> Layout:
    """The log odds of an event, to which the network's output is added, and the scale of the clinical inputs."""
    return Layout(log_odds=(), centre=clinical, spread=clinical)


def _inputs(network: Network, features: Features, released: Parts) -> tuple[FloatArray, FloatArray]:
    dose = features.dose_gy.astype(np.float32) / _DOSE_UNIT_GY
    height = np.linspace(-2, 2, len(dose), dtype=np.float32)[:, None, None]
    channels = [dose, dose * height, features.organ] if network.landmarks else [dose]
    clinical = scaling.standardised(features.clinical, released) if released.centre.size else np.empty(0)
    return np.array(channels), np.clip(clinical, -5, 5) / _CLINICAL_UNIT_SD


@lru_cache(maxsize=4)
def _objective(network: Network, clinical: int) -> Deferred[Features]:
    layout = _public(clinical)
    layers = network.model_dump(include={"widths", "blocks", "pooled_stem", "dense"})
    layers |= {"channels": 3 if network.landmarks else 1, "clinical": clinical}
    large = network.pooled_stem or max(network.widths) > 32  # A full-size volume keeps a device busy by itself.

    def build() -> "Objective[Features]":
        from rtfed.nets.hybrid import HybridNet, cross_entropy, random_move
        from rtfed.nets.objective import Objective

        def example(features: Features, public: FloatArray, rng: np.random.Generator) -> list[ArrayLike]:
            move = random_move(rng, degrees=network.rotation_degrees, shift_voxels=network.shift_mm / network.voxel_mm)
            kept = (rng.random((2, network.dense)) >= network.dropout) / (1 - network.dropout)
            released = layout.unpack(public)
            return [*_inputs(network, features, released), move, kept, float(released.log_odds), features.event]

        return Objective(
            network=partial(HybridNet, **layers),
            example=example,
            loss=cross_entropy,
            public=layout.size,
            cpu_chunk=1 if large else 12,
            gpu_chunk=1 if large else 64,
            mixed_precision=large,
        )

    return Deferred(build=build, size=hybrid_size(**layers), public=layout.size)
