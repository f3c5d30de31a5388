"""The models "patch" and "unet": a convolutional network on slabs of slices, for what the voxel model leaves."""

import hashlib
import threading
from collections import OrderedDict
from dataclasses import dataclass
from functools import cache, partial
from typing import TYPE_CHECKING

import numpy as np

from rtfed.arrays import FloatArray, IntArray
from rtfed.nets.deferred import Deferred
from rtfed.nets.sizes import patch_size, unet_size
from rtfed.privacy.training import Training
from rtfed.tasks.dose import voxel
from rtfed.tasks.dose.features import Features
from rtfed.tasks.dose.settings import Convolutional, Inputs, Settings

if TYPE_CHECKING:
    from torch import Tensor, nn

    from rtfed.nets.objective import Objective

_CHANNELS = 8
_REMEMBERED_BYTES = 1 << 30
_STRUCTURE_WEIGHT = 2.0


@dataclass(frozen=True, eq=False)
class _Painted:
    """The network's channels in the body's voxels."""

    index: IntArray
    """(axis, voxel), ascending in z."""
    channels: FloatArray
    """The voxel model's dose, two quick plans less that dose, the prescription, each kind of organ, and the body."""

    def slab(self, first: int, slices: int, *more: FloatArray) -> tuple[FloatArray, slice, tuple[IntArray, ...]]:
        """(channel, z, y, x) around the body in these slices, with `more` as last channels; and whose voxels where."""
        start, stop = np.searchsorted(self.index[0], [first, first + slices])
        own = slice(start, stop)
        z, y, x = self.index[:, own].astype(np.intp)
        where = z - first, y - y.min(), x - x.min()
        slab = np.zeros((_CHANNELS + len(more), slices, where[1].max() + 1, where[2].max() + 1), np.float32)
        slab[:, *where] = [*self.channels[:, own], *(values[own] for values in more)]
        return slab, own, where


class _Painter:
    """Painting a patient takes longer than a step, so the latest are remembered, by their content."""

    def __init__(self, inputs: Inputs) -> None:
        self._inputs = inputs
        self._remembered: OrderedDict[bytes, _Painted] = OrderedDict()
        self._lock = threading.Lock()

    def __call__(self, features: Features, voxel_weights: FloatArray) -> _Painted:
        digest = hashlib.sha256()
        for array in (voxel_weights, *features.contours, features.fluences):
            digest.update(str(array.shape).encode())
            digest.update(array.tobytes())
        with self._lock:
            painted = self._remembered.pop(digest.digest(), None)
        painted = painted or self._paint(features, voxel_weights)
        with self._lock:
            self._remembered[digest.digest()] = painted
            while sum(one.channels.nbytes + one.index.nbytes for one in self._remembered.values()) > _REMEMBERED_BYTES:
                self._remembered.popitem(last=False)
        return painted

    def _paint(self, features: Features, voxel_weights: FloatArray) -> _Painted:
        scene = features.scene(self._inputs)
        dose, *plans = voxel.doses(voxel_weights, features, scene, self._inputs)
        channels = [
            dose,
            *(4 * (plan - dose) for plan in plans),
            scene.targets.prescription_gy.ravel()[features.body] / self._inputs.reference_gy,
            *(organs.holds(features.body) for organs in scene.organs.values()),
            np.ones(len(dose)),
        ]
        index = np.array(np.unravel_index(features.body, scene.grid.shape), np.int16)
        painted = _Painted(index, np.array(channels, np.float16))
        painted.index.flags.writeable = painted.channels.flags.writeable = False  # Patients who are alike share it.
        return painted


@dataclass(frozen=True, eq=False)
class Slabs:
    objective: Deferred[Features]
    painter: _Painter
    slices: int

    def training(self, schedule: Convolutional) -> Training[Features]:
        return Training(
            name="convolutional",
            summary="How the convolutional network's weights should move to predict the planned dose better.",
            objective=self.objective,
            schedule=schedule,
            clip=0.02,
            share=15,
        )

    def residual(self, voxel_weights: FloatArray, weights: FloatArray, features: Features) -> FloatArray:
        """In the body's voxels. Slabs overlap by half, and each counts most in its middle, where it sees most."""
        import torch

        objective = self.objective.built
        painted, network = self.painter(features, voxel_weights), objective.loaded(weights)
        priorities = torch.tensor(features.priorities, device=objective.device)
        total, counted = np.zeros((2, len(features.body)), np.float32)
        stride = max(self.slices // 2, 1)
        for first in range(painted.index[0, 0] - stride // 2, painted.index[0, -1] - stride // 2 + 1, stride):
            if not ((painted.index[0] >= first) & (painted.index[0] < first + self.slices)).any():
                continue
            slab, own, where = painted.slab(first, self.slices)
            with torch.no_grad():
                values = network(torch.tensor(slab, device=objective.device), priorities).cpu().numpy()
            weight = np.minimum(where[0] + 1, self.slices - where[0])
            total[own] += weight * values[where]
            counted[own] += weight
        return np.asarray(total / counted)


def slabs_of(settings: Settings) -> Slabs | None:
    own = settings.convolutional
    return _slabs(settings.model, own.width, own.slices, settings.inputs.model_dump_json()) if own else None


@cache
def _slabs(model: str, width: int, slices: int, inputs_json: str) -> Slabs:
    inputs = Inputs.model_validate_json(inputs_json)
    painter, priorities = _Painter(inputs), len(inputs.priorities)

    def build() -> "Objective[Features]":
        from rtfed.nets.objective import Objective
        from rtfed.nets.patch import PatchNet
        from rtfed.nets.unet import UNet

        return Objective(
            network=partial(PatchNet, _CHANNELS, width, priorities)
            if model == "patch"
            else partial(UNet, _CHANNELS, width),
            example=partial(_example, painter, slices),
            loss=_loss,
            public=voxel.SIZE,
            mixed_precision=True,
        )

    size = patch_size(_CHANNELS, width, priorities) if model == "patch" else unet_size(_CHANNELS, width)
    return Slabs(Deferred(build=build, size=size, public=voxel.SIZE), painter, slices)


def _example(
    painter: _Painter, slices: int, features: Features, voxel_weights: FloatArray, rng: np.random.Generator
) -> tuple[FloatArray, ...]:
    """A slab around a random voxel of known dose, mirrored half of the time."""
    painted = painter(features, voxel_weights)
    known = np.flatnonzero(features.planned)
    first = int(painted.index[0, rng.choice(known)]) - int(rng.integers(slices))
    dose, _, _, *structures, _ = painted.channels
    weight = np.where(np.any(structures, axis=0), _STRUCTURE_WEIGHT, 1.0)
    weight[~features.planned] = 0
    slab = painted.slab(first, slices, features.dose - dose, weight)[0][..., :: rng.choice([-1, 1])]
    return slab[:_CHANNELS], features.priorities, slab[-2], slab[-1]


def _loss(network: "nn.Module", slab: "Tensor", priorities: "Tensor", residual: "Tensor", weight: "Tensor") -> "Tensor":
    error: Tensor = (network(slab, priorities).float() - residual).abs()
    return (weight * error).sum() / weight.sum()
