"""The clipped sum of patients' gradients. The loss only ever sees one patient, so nothing in it can mix two."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from rtfed.arrays import FloatArray
from rtfed.nets.devices import CPU, has_bfloat16
from rtfed.nets.loading import pass_over
from rtfed.nets.weights import built, load_weights, trained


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
        self._module = self._build().to(device)
        self._bfloat16 = mixed_precision and has_bfloat16(device)

    def clipped_sum(
        self, weights: FloatArray, examples: Iterable[Example], *, bound: float, strict: bool
    ) -> FloatArray:
        load_weights(self._module, weights)
        total = torch.zeros(len(weights), dtype=torch.float64, device=self._device)
        with torch.random.fork_rng(devices=[] if self._device == CPU else [self._device]), torch.enable_grad():
            for chunk in self._chunks(examples):
                for gradients in self._gradients(chunk, weights, strict):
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

    def _gradients(self, chunk: Sequence[Example], weights: FloatArray, strict: bool) -> Iterator[Tensor]:
        """A row for each patient who does not fail."""
        waiting = [chunk]
        while waiting:
            some = waiting.pop()
            try:
                if len(some) <= self.chunk:
                    yield self._together(some) if self.chunk > 1 else self._alone(some[0], weights)
                    continue
            except Exception as error:
                if self.chunk > 1 and _out_of_memory(error):
                    self.chunk //= 2
                elif len(some) == 1:
                    pass_over(error, strict=strict)
                    continue
            middle = len(some) // 2
            waiting += [half for half in (some[middle:], some[:middle]) if half]

    def _together(self, examples: Sequence[Example]) -> Tensor:
        # A chunk is always full, since kernels for another size would round each patient's gradient differently.
        padded = [*examples, *[examples[-1]] * (self.chunk - len(examples))]
        columns = zip(*(example.tensors for example in padded), strict=True)
        batch = [torch.stack([tensor.to(self._device, non_blocking=True) for tensor in column]) for column in columns]

        def loss(weights: dict[str, Tensor], tensors: list[Tensor]) -> Tensor:
            with self._precision(self._device):
                value: Tensor = torch.func.functional_call(self._module, weights, tuple(tensors))
            return value

        weights = {name: weight.detach() for name, weight in trained(self._module).items()}
        with torch.no_grad():
            gradients = torch.vmap(torch.func.grad(loss), in_dims=(None, 0))(weights, batch)
        return torch.cat([gradient.reshape(self.chunk, -1) for gradient in gradients.values()], dim=1)[: len(examples)]

    def _alone(self, example: Example, weights: FloatArray) -> Tensor:
        try:
            return self._backward(self._module, example, self._device)
        except torch.OutOfMemoryError:
            if self._device == CPU:
                raise
        # Too large for the GPU. Slow is better than left out.
        module = self._build()
        load_weights(module, weights)
        return self._backward(module, example, CPU).to(self._device)

    def _backward(self, module: nn.Module, example: Example, device: torch.device) -> Tensor:
        torch.default_generator.manual_seed(example.seed)
        if device != CPU:
            torch.cuda.manual_seed(example.seed)
        with self._precision(device):
            loss = module(*(tensor.to(device, non_blocking=True) for tensor in example.tensors))
        gradients = torch.autograd.grad(loss, list(trained(module).values()), materialize_grads=True)
        return torch.cat([gradient.flatten() for gradient in gradients])[None]

    def _precision(self, device: torch.device) -> torch.autocast:
        return torch.autocast(device.type, torch.bfloat16, enabled=self._bfloat16 and device != CPU)


def _add_clipped(total: Tensor, gradients: Tensor, bound: float) -> None:
    """In float64, and with no test that would make the processor wait for a GPU."""
    rows = gradients.double()
    lengths = torch.linalg.vector_norm(rows, dim=1)
    factors = torch.where(lengths.isfinite(), bound / lengths.clamp(min=bound), 0)
    total.addmv_(rows.nan_to_num_(0, 0, 0).T, factors)


def _out_of_memory(error: Exception) -> bool:
    """On the CPU, torch reports it as a plain RuntimeError."""
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or "DefaultCPUAllocator" in str(error)
