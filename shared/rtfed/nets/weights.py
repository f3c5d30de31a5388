"""A network's weights as one flat array, which is how they travel and how a model file keeps them."""

from collections.abc import Callable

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


def split_weights(network: nn.Module, weights: FloatArray) -> list[Tensor]:
    """A copy in float32, with the shape and on the device of each of the network's `trained` parameters."""
    targets = list(trained(network).values())
    with np.errstate(over="ignore"):
        flat = torch.from_numpy(np.array(weights, dtype=np.float32))
    parts = torch.split(flat, [target.numel() for target in targets])
    return [part.view(target.shape).to(target.device) for target, part in zip(targets, parts, strict=True)]


def load_weights(network: nn.Module, weights: FloatArray) -> None:
    with torch.no_grad():
        for target, values in zip(trained(network).values(), split_weights(network, weights), strict=True):
            target.copy_(values)
