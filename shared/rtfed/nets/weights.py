"""A network's weights as one flat array, which is how they travel and how a model file keeps them."""

from collections.abc import Callable

import numpy as np
import torch
from torch import nn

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


def load_weights(network: nn.Module, weights: FloatArray) -> None:
    targets = list(trained(network).values())
    with np.errstate(over="ignore"):
        flat = torch.from_numpy(np.array(weights, dtype=np.float32))
    with torch.no_grad():
        for target, values in zip(targets, torch.split(flat, [target.numel() for target in targets]), strict=True):
            target.copy_(values.view(target.shape))
