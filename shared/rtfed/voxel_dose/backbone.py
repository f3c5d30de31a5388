"""The voxel net in NumPy, which needs no torch: two hidden layers, and a readout of them and of the inputs.

The body is its hidden layers as `make body` trains them on phantoms. Inputs and hidden units together are the
"wide" features, on which a study fits a linear head.
"""

import hashlib
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.schema import tensors
from rtfed.voxel_dose.voxel_inputs import COUNT, IN_BODY

FILE = Path(__file__).with_name("backbone.safetensors")
UNITS = 64
WIDE = COUNT + 2 * UNITS
HIDDEN_SCALE, READOUT_SCALE = 0.3, 0.1
"""They give the hidden units the size of the inputs, and the readout's weights the size of the others."""
SHAPES = ((COUNT, UNITS), (UNITS, UNITS), (1, UNITS), (WIDE,))
"""Of the parts of a net's flat weights: the first layer, the second, its bias, and the readout."""
_ENDS = np.cumsum([np.prod(shape) for shape in SHAPES]).tolist()
SIZE: int = _ENDS[-1]


@dataclass(frozen=True, eq=False)
class Body:
    standardiser: FloatArray
    """The matrix by which the inputs are centred and scaled."""
    weights: FloatArray
    """Of a net whose readout is zero."""
    moments: FloatArray
    """Second moments of the wide features over the phantoms' voxels."""

    def wide(self, inputs: FloatArray, weights: FloatArray | None = None) -> FloatArray:
        """(voxel, wide feature), by the body's own hidden layers or those in `weights`. Zero outside the body."""
        first, second, bias = self._own_layers if weights is None else self._layers(weights)
        lower = np.maximum(inputs @ first, 0)
        upper = np.maximum(lower @ second + inputs[..., IN_BODY, None] * bias, 0)
        return np.concatenate([inputs, HIDDEN_SCALE * lower, HIDDEN_SCALE * upper], axis=-1)

    @cached_property
    def _own_layers(self) -> tuple[FloatArray, FloatArray, FloatArray]:
        return self._layers(self.weights)

    def _layers(self, weights: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        parts = np.split(np.asarray(weights, np.float32), _ENDS[:-1])
        first, second, bias, _ = (part.reshape(shape) for part, shape in zip(parts, SHAPES, strict=True))
        return self.standardiser @ first, second, bias


@cache
def shipped() -> Body:
    return tensors.from_bytes(Body, FILE.read_bytes())


@cache
def shipped_name() -> str:
    return hashlib.sha256(FILE.read_bytes()).hexdigest()[:12]


def is_idle(weights: FloatArray) -> bool:
    return not weights[-WIDE:].any()


def output(weights: FloatArray, inputs: FloatArray) -> FloatArray:
    """What a net adds to each voxel's dose."""
    if is_idle(weights):
        return np.zeros(inputs.shape[:-1], np.float32)
    return np.asarray(shipped().wide(inputs, weights) @ (READOUT_SCALE * weights[-WIDE:]).astype(np.float32))


def blended(shared: FloatArray, own: FloatArray, share: float) -> FloatArray:
    """Between a net and one tuned from it. If the shared net adds nothing, the other's output simply shrinks."""
    if is_idle(shared):
        shared = np.concatenate([own[:-WIDE], shared[-WIDE:]])
    return share * shared + (1 - share) * own
