"""Patients' gradients. The loss only ever sees one patient, so nothing in it can mix two."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from rtfed.arrays import FloatArray
from rtfed.nets.devices import CPU, has_bfloat16
from rtfed.nets.resetting import Resettable
from rtfed.nets.weights import built, split_weights, trained
from rtfed.privacy.faults import is_machine_fault


@dataclass(frozen=True)
class Example:
    tensors: Sequence[Tensor]
    seed: int
    """For dropout and whatever else the loss draws from torch."""

    @property
    def layout(self) -> list[tuple[torch.Size, torch.dtype]]:
        return [(tensor.shape, tensor.dtype) for tensor in self.tensors]


class _Loss(nn.Module):
    def __init__(self, network: nn.Module, loss: Callable[..., Tensor]) -> None:
        super().__init__()
        self.network = network
        self._loss = loss

    def forward(self, *tensors: Tensor) -> Tensor:
        return self._loss(self.network, *tensors).float()


class Differentiator:
    def __init__(
        self,
        network: Callable[[], nn.Module],
        loss: Callable[..., Tensor],
        device: torch.device,
        *,
        chunk: int,
        mixed_precision: bool,
    ) -> None:
        self.chunk = chunk
        self._build: Callable[[], nn.Module] = lambda: _Loss(built(network), loss)
        self._device = device
        self._held = Resettable(self._build().to(device))
        self._bfloat16 = mixed_precision and has_bfloat16(device)

    def gradient_at(self, weights: FloatArray) -> Callable[[Example], FloatArray]:
        """For a gate: a patient's gradient is the same, to the last bit, whoever else is there.

        So there is no chunk, whose slots round differently, and no move to another device when memory runs out.
        """
        tensors = split_weights(self._held.network, weights)
        return lambda example: self._backward(self._held, tensors, example, self._device).cpu().numpy()

    def batched_sum(self, weights: FloatArray, examples: Iterable[Example], *, bound: float) -> FloatArray:
        tensors = split_weights(self._held.network, weights)
        total = torch.zeros(len(weights), dtype=torch.float64, device=self._device)
        for chunk in self._chunks(examples):
            for gradients in self._gradients(chunk, tensors):
                _add_clipped(total, gradients, bound)
        return total.cpu().numpy()

    def _chunks(self, examples: Iterable[Example]) -> Iterator[list[Example]]:
        chunk: list[Example] = []
        for example in examples:
            if chunk and example.layout != chunk[0].layout:
                yield chunk
                chunk = []
            chunk.append(example)
            if len(chunk) >= self.chunk:
                yield chunk
                chunk = []
        if chunk:
            yield chunk

    def _gradients(self, chunk: Sequence[Example], weights: list[Tensor]) -> Iterator[Tensor]:
        """A row for each patient. When memory runs out, the chunk is halved for good."""
        while chunk:
            try:
                rows = (
                    self._together(chunk[: self.chunk], weights) if self.chunk > 1 else self._alone(chunk[0], weights)
                )
            except Exception as error:
                if self.chunk == 1 or not is_machine_fault(error):
                    raise
                self.chunk //= 2
            else:
                yield rows
                chunk = chunk[len(rows) :]

    def _together(self, examples: Sequence[Example], values: list[Tensor]) -> Tensor:
        module = self._held.reset(values)
        columns = zip(*(example.tensors for example in examples), strict=True)
        batch = [torch.stack([tensor.to(self._device, non_blocking=True) for tensor in column]) for column in columns]

        def loss(weights: dict[str, Tensor], tensors: list[Tensor]) -> Tensor:
            with self._precision(self._device):
                value: Tensor = torch.func.functional_call(module, weights, tuple(tensors))
            return value

        weights = {name: weight.detach() for name, weight in trained(module).items()}
        with torch.no_grad():
            gradients = torch.vmap(torch.func.grad(loss), in_dims=(None, 0))(weights, batch)
        return torch.cat([gradient.reshape(len(examples), -1) for gradient in gradients.values()], dim=1)

    def _alone(self, example: Example, weights: list[Tensor]) -> Tensor:
        try:
            return self._backward(self._held, weights, example, self._device)[None]
        except torch.OutOfMemoryError:
            if self._device == CPU:
                raise
        # Too large for the GPU. Slow is better than left out.
        return self._backward(Resettable(self._build()), weights, example, CPU).to(self._device)[None]

    def _backward(self, held: Resettable, weights: list[Tensor], example: Example, device: torch.device) -> Tensor:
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


def _add_clipped(total: Tensor, gradients: Tensor, bound: float) -> None:
    """In float64, and with no test that would make the processor wait for a GPU."""
    rows = gradients.double()
    lengths = torch.linalg.vector_norm(rows, dim=1)
    factors = torch.where(lengths.isfinite(), bound / lengths.clamp(min=bound), 0)
    total.addmv_(rows.nan_to_num_(0, 0, 0).T, factors)
