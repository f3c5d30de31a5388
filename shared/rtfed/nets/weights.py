"""A network's weights as one flat array, which is how they travel and how a model file keeps them."""

from collections import deque
from collections.abc import Callable
from copy import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rtfed.arrays import FloatArray


def built(network: Callable[[], nn.Module], seed: int = 0) -> nn.Module:
    """The same on every site, frozen parameters included. Refuses layers that carry one patient's data to another."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        module = network()
    for name, layer in module.named_modules():
        if isinstance(layer, nn.modules.batchnorm._BatchNorm) or getattr(layer, "track_running_stats", False):
            raise ValueError(
                f'the layer "{name}" ({type(layer).__name__}) mixes patients, so clipping cannot bound what one of'
                " them changes; use GroupNorm or LayerNorm"
            )
    return module


def trained(network: nn.Module) -> dict[str, nn.Parameter]:
    return {name: weight for name, weight in network.named_parameters() if weight.requires_grad}


def flat_weights(network: nn.Module) -> FloatArray:
    return torch.cat([weight.detach().flatten() for weight in trained(network).values()]).cpu().double().numpy()


class Resettable:
    """Puts a network back as it was built, so that nothing in it passes from one patient to the next.

    A forward pass may write to it, as spectral norm does to its buffers and `max_norm` to an embedding. What is put
    back: its parameters and buffers, each layer's attributes, and the items of their lists and dictionaries.
    """

    def __init__(self, network: nn.Module) -> None:
        self.network = network
        self.weights = list(trained(network).values())
        attributes = [vars(layer) for layer in network.modules()]
        inner = [
            value for names in attributes for value in names.values() if isinstance(value, dict | list | set | deque)
        ]
        containers: list[Any] = [*attributes, *inner]
        self._containers = [(container, copy(container)) for container in containers]
        items = [item for group in containers for item in (group.values() if isinstance(group, dict) else group)]
        self._tensors = [(item, item.clone()) for item in items if isinstance(item, Tensor) and not item.requires_grad]
        self._arrays = [(item, item.copy()) for item in items if isinstance(item, np.ndarray) and item.flags.writeable]

    def split(self, weights: FloatArray) -> list[Tensor]:
        """A copy in float32, with the shape and on the device of each of the network's `trained` parameters."""
        with np.errstate(over="ignore"):
            flat = torch.from_numpy(np.array(weights, dtype=np.float32))
        parts = torch.split(flat, [target.numel() for target in self.weights])
        return [part.view(target.shape).to(target.device) for target, part in zip(self.weights, parts, strict=True)]

    def reset(self, weights: list[Tensor]) -> nn.Module:
        """The network as it was built, with these weights from `split`."""
        for container, items in self._containers:
            if container or items:
                container.clear()
                (container.update if isinstance(container, dict | set) else container.extend)(items)
        for tensor, values in self._tensors:
            tensor.data = values.clone()
        for array, numbers in self._arrays:
            array[...] = numbers
        with torch.no_grad():
            for target, values in zip(self.weights, weights, strict=True):
                target.copy_(values)
        return self.network
