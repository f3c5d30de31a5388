"""The voxel net in NumPy, which needs no torch: two hidden layers, and a readout of them and of the inputs.

A backbone is its hidden layers as `make backbone` trains them on phantoms. Inputs and hidden units together are the
"wide" features, on which a study fits a linear head. A head means nothing on another backbone, so a model carries its
own, and requests bring it to the sites. Its shapes are fixed here; only its numbers travel.
"""

from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.schema import tensors
from rtfed.schema.layout import Layout
from rtfed.voxel_dose.voxel_inputs import COUNT, IN_BODY

FOLDER = Path(__file__).with_name("backbones")
"""Each file is named by the first 12 digits of its SHA-256."""
FIRST = "53da919135f8"
"""Model files of format 1 only name this backbone, so its file stays for ever."""
SHIPPED = FIRST
"""What new models are built on."""

UNITS = 64
WIDE = COUNT + 2 * UNITS
HIDDEN_SCALE, READOUT_SCALE = 0.3, 0.1
"""They give the hidden units the size of the inputs, and the readout's weights the size of the others."""
NET = Layout(first=(COUNT, UNITS), second=(UNITS, UNITS), bias=UNITS, readout=WIDE)
BACKBONE = Layout(identity=(), standardiser=(COUNT, COUNT), weights=NET)
"""As it travels in a request."""


@dataclass(frozen=True, eq=False)
class Backbone:
    standardiser: FloatArray
    """The matrix by which the inputs are centred and scaled."""
    weights: FloatArray
    """Of a net whose readout is zero."""
    moments: FloatArray
    """Second moments of the wide features over the phantoms' voxels. No request needs them."""
    identity: FloatArray = field(default_factory=lambda: np.array(0.0))
    """The name of its file as a hexadecimal fraction, by which features that were computed with it are recognised."""

    def packed(self) -> FloatArray:
        return BACKBONE.pack(identity=self.identity, standardiser=self.standardiser, weights=self.weights)

    @staticmethod
    def unpacked(flat: FloatArray) -> "Backbone":
        parts = BACKBONE.unpack(flat)
        return Backbone(parts.standardiser, parts.weights, np.empty(0, np.float32), parts.identity)

    def wide(self, inputs: FloatArray, net: FloatArray | None = None) -> FloatArray:
        """(voxel, wide feature), by the backbone's hidden layers or those of `net`. Zero outside the body."""
        layers = NET.unpack(np.asarray(self.weights if net is None else net, np.float32))
        lower = np.maximum(inputs @ (np.asarray(self.standardiser, np.float32) @ layers.first), 0)
        upper = np.maximum(lower @ layers.second + inputs[..., IN_BODY, None] * layers.bias, 0)
        return np.concatenate([inputs, HIDDEN_SCALE * lower, HIDDEN_SCALE * upper], axis=-1)

    def net_dose(self, net: FloatArray, inputs: FloatArray) -> FloatArray:
        """What a voxel net that was trained from this backbone adds to each voxel's dose."""
        readout = NET.unpack(net).readout
        if not readout.any():
            return np.zeros(inputs.shape[:-1], np.float32)
        return np.asarray(self.wide(inputs, net) @ (READOUT_SCALE * readout).astype(np.float32))


def shipped() -> Backbone:
    return installed(SHIPPED)


def first() -> Backbone:
    return installed(FIRST)


@cache
def installed(name: str) -> Backbone:
    stored = tensors.from_bytes(Backbone, (FOLDER / f"{name}.safetensors").read_bytes())
    return replace(stored, identity=np.array(int(name, 16) / 16 ** len(name)))


def blended_nets(shared: FloatArray, tuned: FloatArray, share: float) -> FloatArray:
    """`share` of a net and the rest of one tuned from it. If the first adds nothing, the other's output shrinks."""
    if not NET.unpack(shared).readout.any():
        shared = tuned.copy()
        NET.unpack(shared).readout.fill(0)
    return share * shared + (1 - share) * tuned
