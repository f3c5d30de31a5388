"""Puts a network back as it was built, so that nothing in it passes from one patient to the next."""

from collections import deque
from copy import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rtfed.nets.weights import trained


class Resettable:
    """A forward pass may write to a network, as spectral norm does to its buffers and `max_norm` to an embedding.

    What is put back: its parameters and buffers, each layer's attributes, and the items of their lists and
    dictionaries.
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

    def reset(self, weights: list[Tensor]) -> nn.Module:
        """The network as it was built, with these weights from `split_weights`."""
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
