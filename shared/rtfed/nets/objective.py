"""A network with the loss of one patient: all that a task must supply to train it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from rtfed.arrays import FloatArray, Words
from rtfed.nets.devices import CPU, best_device
from rtfed.nets.gradients import Differentiator, Example
from rtfed.nets.loading import prepared
from rtfed.nets.resetting import Resettable
from rtfed.nets.weights import built, flat_weights, split_weights, trained

F = TypeVar("F")


@dataclass(frozen=True, kw_only=True, eq=False)
class Objective(Generic[F]):
    network: Callable[[], nn.Module]
    """Builds it. Parameters that require a gradient are the weights; the others stay as they are built."""
    example: Callable[[F, FloatArray, np.random.Generator], Sequence[ArrayLike]]
    """One patient's arrays for one step, from their features, the public numbers and the patient's own randomness."""
    loss: Callable[..., Tensor]
    """One patient's loss, from the network and the example's arrays as tensors. Floats arrive as float32."""
    public: int = 0
    """How many public numbers `example` gets."""
    cpu_chunk: int = 1
    gpu_chunk: int = 1
    """Patients at a time, where nothing leaves; a gate takes one.

    Above 1, `loss` runs under `torch.vmap`: it may not branch on data or draw random numbers.
    """
    mixed_precision: bool = False
    """Whether a GPU may compute in bfloat16."""
    device: torch.device = field(default_factory=best_device)

    @cached_property
    def size(self) -> int:
        return sum(weight.numel() for weight in trained(built(self.network)).values())

    def initial(self, rng: np.random.Generator) -> FloatArray:
        """The weights of a newly built network."""
        return flat_weights(built(self.network, int(rng.integers(2**32))))

    def loaded(self, weights: FloatArray) -> nn.Module:
        """The network with these weights, for predicting, on `device`. It is valid until the next call."""
        predictor = self._predictor
        network = predictor.held.network.to(self.device)
        # A site passes one read-only array for all its patients, and a large one takes long to convert.
        if weights.flags.writeable or predictor.source is None or not _same_memory(weights, predictor.source):
            predictor.weights = split_weights(network, weights)
            predictor.source = None if weights.flags.writeable else weights
        return predictor.held.reset(predictor.weights)

    def gradient_at(self, weights: FloatArray, public: FloatArray) -> Callable[[F, Words], FloatArray]:
        """The function from one patient's features and their own seed to their gradient, which is not clipped."""
        gradient = self._differentiator.gradient_at(weights)
        return lambda features, seed: gradient(self._example(features, public, seed))

    def batched_sum(
        self, weights: FloatArray, public: FloatArray, patients: Iterable[tuple[F, Words]], *, bound: float
    ) -> FloatArray:
        """Of the gradients, each cut to `bound`, a chunk of patients at a time. It is for sums that never leave."""
        ahead = 0 if self.device == CPU else 2 * self.gpu_chunk
        examples = prepared(lambda patient: self._example(patient[0], public, patient[1]), patients, ahead=ahead)
        return self._differentiator.batched_sum(weights, examples, bound=bound)

    def _example(self, features: F, public: FloatArray, seed: Words) -> Example:
        rng = np.random.default_rng(seed)
        torch_seed = int(rng.integers(2**63))
        with np.errstate(all="ignore"):
            return Example([self._tensor(array) for array in self.example(features, public, rng)], torch_seed)

    def _tensor(self, values: ArrayLike) -> Tensor:
        array = np.asarray(values)
        tensor = torch.from_numpy(np.array(array, np.float32 if array.dtype.kind == "f" else None, order="C"))
        # Torch's own memory is always aligned alike. NumPy's is not, and some kernels round by the alignment.
        return tensor.clone() if self.device == CPU else tensor.pin_memory()

    @cached_property
    def _predictor(self) -> "_Predictor":
        return _Predictor(Resettable(built(self.network).eval().to(self.device)))

    @cached_property
    def _differentiator(self) -> Differentiator:
        chunk = self.cpu_chunk if self.device == CPU else self.gpu_chunk
        return Differentiator(self.network, self.loss, self.device, chunk=chunk, mixed_precision=self.mixed_precision)


@dataclass
class _Predictor:
    held: Resettable
    weights: list[Tensor] = field(default_factory=list)
    source: FloatArray | None = None
    """Of the weights, if it cannot change. Keeping it keeps its memory from being reused."""


def _same_memory(first: Any, second: Any) -> bool:
    return bool(first.__array_interface__ == second.__array_interface__)
