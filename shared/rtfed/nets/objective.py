"""A network with the loss of one patient: all that a task must supply to train it.

The loss only ever sees one patient, so nothing in it can mix two.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby, islice
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from rtfed.arrays import FloatArray, Words
from rtfed.nets.weights import Resettable, built, flat_weights, trained
from rtfed.privacy.faults import is_machine_fault

F = TypeVar("F")
E = TypeVar("E")

CPU = torch.device("cpu")


def best_device() -> torch.device:
    """The first NVIDIA GPU that `CUDA_VISIBLE_DEVICES` leaves visible, else the CPU."""
    return torch.device("cuda", 0) if torch.cuda.is_available() else CPU


class _Example(NamedTuple):
    tensors: list[Tensor]
    seed: int
    """For dropout and whatever else the loss draws from torch."""

    def shapes(self) -> list[tuple[torch.Size, torch.dtype]]:
        return [(tensor.shape, tensor.dtype) for tensor in self.tensors]


@dataclass(kw_only=True, eq=False)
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

    def __post_init__(self) -> None:
        self._chunk = self.cpu_chunk if self.device == CPU else self.gpu_chunk
        self._loaded: list[Tensor] = []
        self._loaded_from: FloatArray | None = None  # If it cannot change. Keeping it keeps its memory from reuse.

    @cached_property
    def size(self) -> int:
        return sum(weight.numel() for weight in trained(built(self.network)).values())

    def initial(self, rng: np.random.Generator) -> FloatArray:
        """The weights of a newly built network."""
        return flat_weights(built(self.network, int(rng.integers(2**32))))

    def loaded(self, weights: FloatArray) -> nn.Module:
        """The network with these weights, for predicting, on `device`. It is valid until the next call."""
        self._predictor.network.to(self.device)
        # A site passes one read-only array for all its patients, and a large one takes long to convert.
        if self._loaded_from is None or weights.__array_interface__ != self._loaded_from.__array_interface__:
            self._loaded = self._predictor.split(weights)
            self._loaded_from = None if weights.flags.writeable else weights
        return self._predictor.reset(self._loaded)

    def gradient_at(self, weights: FloatArray, public: FloatArray) -> Callable[[F, Words], FloatArray]:
        """The function from one patient's features and their own seed to their gradient, which is not clipped.

        It is for a gate: a patient's gradient is the same, to the last bit, whoever else is there. So there is no
        chunk, whose slots round differently, and no move to another device when memory runs out.
        """
        tensors = self._trainee.split(weights)

        def gradient(features: F, seed: Words) -> FloatArray:
            example = self._example(features, public, seed)
            return self._backward(self._trainee, tensors, example, self.device).cpu().numpy()

        return gradient

    def batched_sum(
        self, weights: FloatArray, public: FloatArray, patients: Iterable[tuple[F, Words]], *, bound: float
    ) -> FloatArray:
        """Of the gradients, each cut to `bound`, a chunk of patients at a time. It is for sums that never leave."""
        ahead = 0 if self.device == CPU else 2 * self.gpu_chunk
        examples = prepared(lambda patient: self._example(patient[0], public, patient[1]), patients, ahead=ahead)
        tensors = self._trainee.split(weights)
        total = torch.zeros(len(weights), dtype=torch.float64, device=self.device)
        for _, alike in groupby(examples, _Example.shapes):
            while chunk := list(islice(alike, self._chunk)):
                for gradients in self._gradients(chunk, tensors):
                    _add_clipped(total, gradients, bound)
        return total.cpu().numpy()

    @cached_property
    def _predictor(self) -> Resettable:
        return Resettable(built(self.network).eval().to(self.device))

    @cached_property
    def _trainee(self) -> Resettable:
        return Resettable(_Loss(built(self.network), self.loss).to(self.device))

    @cached_property
    def _bfloat16(self) -> bool:
        """float16 is never used: it needs a loss scale, which one patient's overflow would change for the others."""
        on_gpu = self.device.type == "cuda"
        return self.mixed_precision and on_gpu and torch.cuda.is_bf16_supported(including_emulation=False)

    def _example(self, features: F, public: FloatArray, seed: Words) -> _Example:
        rng = np.random.default_rng(seed)
        torch_seed = int(rng.integers(2**63))
        with np.errstate(all="ignore"):
            return _Example([self._tensor(array) for array in self.example(features, public, rng)], torch_seed)

    def _tensor(self, values: ArrayLike) -> Tensor:
        array = np.asarray(values)
        tensor = torch.from_numpy(np.array(array, np.float32 if array.dtype.kind == "f" else None, order="C"))
        # Torch's own memory is always aligned alike. NumPy's is not, and some kernels round by the alignment.
        return tensor.clone() if self.device == CPU else tensor.pin_memory()

    def _gradients(self, chunk: list[_Example], weights: list[Tensor]) -> Iterator[Tensor]:
        """A row for each patient. When memory runs out, the chunk is halved for good."""
        while chunk and self._chunk > 1:
            try:
                rows = self._together(chunk[: self._chunk], weights)
            except Exception as error:
                if not is_machine_fault(error):
                    raise
                self._chunk //= 2
            else:
                yield rows
                chunk = chunk[len(rows) :]
        for example in chunk:
            yield self._alone(example, weights)[None]

    def _together(self, examples: list[_Example], values: list[Tensor]) -> Tensor:
        module = self._trainee.reset(values)
        columns = zip(*(example.tensors for example in examples), strict=True)
        batch = [torch.stack([tensor.to(self.device, non_blocking=True) for tensor in column]) for column in columns]

        def loss(weights: dict[str, Tensor], tensors: list[Tensor]) -> Tensor:
            with self._precision(self.device):
                value: Tensor = torch.func.functional_call(module, weights, tuple(tensors))
            return value

        weights = {name: weight.detach() for name, weight in trained(module).items()}
        with torch.no_grad():
            gradients = torch.vmap(torch.func.grad(loss), in_dims=(None, 0))(weights, batch)
        return torch.cat([gradient.reshape(len(examples), -1) for gradient in gradients.values()], dim=1)

    def _alone(self, example: _Example, weights: list[Tensor]) -> Tensor:
        try:
            return self._backward(self._trainee, weights, example, self.device)
        except torch.OutOfMemoryError:
            if self.device == CPU:
                raise
        # Too large for the GPU. Slow is better than left out.
        return self._backward(Resettable(_Loss(built(self.network), self.loss)), weights, example, CPU).to(self.device)

    def _backward(self, held: Resettable, weights: list[Tensor], example: _Example, device: torch.device) -> Tensor:
        module = held.reset(weights)
        with torch.random.fork_rng(devices=[] if device == CPU else [device]), torch.enable_grad():
            torch.default_generator.manual_seed(example.seed)
            if device != CPU:
                torch.cuda.manual_seed(example.seed)
            with self._precision(device):
                loss = module(*(tensor.to(device, non_blocking=True) for tensor in example.tensors))
            gradients = torch.autograd.grad(loss, held.weights, materialize_grads=True)
        return torch.cat([gradient.flatten() for gradient in gradients])

    def _precision(self, device: torch.device) -> torch.autocast:
        return torch.autocast(device.type, torch.bfloat16, enabled=self._bfloat16 and device != CPU)


class _Loss(nn.Module):
    def __init__(self, network: nn.Module, loss: Callable[..., Tensor]) -> None:
        super().__init__()
        self.network = network
        self._loss = loss

    def forward(self, *tensors: Tensor) -> Tensor:
        return self._loss(self.network, *tensors).float()


def prepared(prepare: Callable[[F], E], patients: Iterable[F], *, ahead: int) -> Iterator[E]:
    """In order, with at most `ahead` waiting. Background threads prepare those, so a GPU need not wait for the disk."""
    if not ahead:
        yield from map(prepare, patients)
        return
    waiting: deque[Future[E]] = deque()
    with ThreadPoolExecutor(2) as workers:
        for patient in patients:
            waiting.append(workers.submit(prepare, patient))
            if len(waiting) > ahead:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()


def _add_clipped(total: Tensor, gradients: Tensor, bound: float) -> None:
    """In float64, and with no test that would make the processor wait for a GPU."""
    rows = gradients.double()
    lengths = torch.linalg.vector_norm(rows, dim=1)
    factors = torch.where(lengths.isfinite(), bound / lengths.clamp(min=bound), 0)
    total.addmv_(rows.nan_to_num_(0, 0, 0).T, factors)
