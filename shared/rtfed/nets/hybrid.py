"""HybridNet: a 3D ResNet on the dose inside an organ, joined to a dense branch on clinical columns."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from rtfed.arrays import FloatArray

_GROUPS = 32
_SMALLEST_GROUP = 8


class HybridNet(nn.Module):
    """With `widths` (64, 128, 256, 512), 2 `blocks` and `pooled_stem`, the dose branch is a ResNet-18."""

    def __init__(
        self, *, channels: int, widths: Sequence[int], blocks: int, pooled_stem: bool, dense: int, clinical: int
    ) -> None:
        super().__init__()
        layers: list[nn.Module] = [nn.Conv3d(channels, widths[0], 2, 2), nn.ReLU()]
        if pooled_stem:
            layers = [*_normed(channels, widths[0], 7, 2), nn.ReLU(), nn.MaxPool3d(3, 2, 1)]
        for stage, width in enumerate(widths):
            layers.append(_Block(widths[stage - 1], width, stride=2) if stage else _Block(width, width))
            layers += [_Block(width, width) for _ in range(blocks - 1)]
        self.encoder = nn.Sequential(*layers)
        self.first = nn.Linear(widths[-1], dense)
        self.second = nn.Linear(dense, dense)
        self.clinical = nn.Linear(clinical, dense) if clinical else None
        self.output = nn.Linear(dense * (2 if clinical else 1), 1)

    def forward(self, volume: Tensor, clinical: Tensor, kept: Tensor | None = None) -> Tensor:
        """One patient's log odds. `kept` is a dropout mask for each of the dose branch's two dense layers."""
        hidden = self.encoder(volume[None])[0].mean(dim=(1, 2, 3))
        for number, layer in enumerate((self.first, self.second)):
            hidden = nn.functional.elu(layer(hidden))
            hidden = hidden if kept is None else hidden * kept[number]
        if self.clinical is not None:
            hidden = torch.cat([hidden, nn.functional.elu(self.clinical(clinical))])
        log_odds: Tensor = self.output(hidden)[0]
        return log_odds


class _Block(nn.Module):
    def __init__(self, before: int, after: int, stride: int = 1) -> None:
        super().__init__()
        self.path = nn.Sequential(*_normed(before, after, 3, stride), nn.ReLU(), *_normed(after, after, 3, 1))
        self.skip = nn.Identity() if stride == 1 else nn.Sequential(*_normed(before, after, 1, stride))
        nn.init.zeros_(self.path.get_parameter("4.weight"))  # Each block starts as its skip connection alone.

    def forward(self, volume: Tensor) -> Tensor:
        return torch.relu(self.path(volume) + self.skip(volume))


def _normed(before: int, after: int, kernel: int, stride: int) -> tuple[nn.Module, nn.Module]:
    """GroupNorm stands where the paper has BatchNorm, which mixes patients."""
    groups = math.gcd(after, min(_GROUPS, max(after // _SMALLEST_GROUP, 1)))
    return nn.Conv3d(before, after, kernel, stride, kernel // 2, bias=False), nn.GroupNorm(groups, after)


def cross_entropy(
    net: nn.Module, volume: Tensor, clinical: Tensor, move: Tensor, kept: Tensor, offset: Tensor, event: Tensor
) -> Tensor:
    """One patient's loss, after a `random_move`. The network's log odds are added to `offset`."""
    log_odds = offset + net(moved(volume, move), clinical, kept).float()
    return nn.functional.binary_cross_entropy_with_logits(log_odds, event)


def random_move(rng: np.random.Generator, *, degrees: float, shift_voxels: float) -> FloatArray:
    """(3, 4), in voxels and the order (x, y, z): a turn about the head-foot axis, a shift, and perhaps a mirroring."""
    angle, side = np.radians(rng.uniform(-degrees, degrees)), rng.choice([-1, 1])
    turn = [[side * np.cos(angle), -np.sin(angle), 0], [side * np.sin(angle), np.cos(angle), 0], [0, 0, 1]]
    return np.column_stack([turn, np.append(rng.uniform(-shift_voxels, shift_voxels, 2), 0)])


def moved(volume: Tensor, move: Tensor) -> Tensor:
    """A volume of (channel, z, y, x) after a `random_move`, on its own device. The voxels must be cubes."""
    with torch.autocast(volume.device.type, enabled=False):
        sizes = volume.shape[1:]
        axes = (torch.arange(size, device=volume.device) - (size - 1) / 2 for size in sizes)
        points = torch.stack(torch.meshgrid(*axes, indexing="ij")[::-1], dim=-1)
        sources = (points @ move[:, :3].T + move[:, 3]) * 2 / torch.tensor(sizes[::-1], device=volume.device)
        return nn.functional.grid_sample(volume[None], sources[None], align_corners=False)[0]
