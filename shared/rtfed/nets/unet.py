"""A 3D U-Net. It has no normalisation, so its output in a voxel does not depend on how large the slab is."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from rtfed.nets.sizes import UNET_LEVELS

_OUTPUT_SCALE = 0.1


class UNet(nn.Module):
    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        widths = [width * 2**level for level in range(UNET_LEVELS)]
        self.first = _convolution(channels, width)
        pairs = list(pairwise(widths))
        self.down = nn.ModuleList(
            nn.Sequential(_convolution(finer, coarser, stride=2), _convolution(coarser, coarser))
            for finer, coarser in pairs
        )
        self.narrow = nn.ModuleList(nn.Conv3d(coarser, finer, 1) for finer, coarser in reversed(pairs))
        self.up = nn.ModuleList(_convolution(finer, finer) for finer, _ in reversed(pairs))
        self.last = nn.Conv3d(width, 1, 1)
        for weight in self.last.parameters():
            nn.init.zeros_(weight)

    def forward(self, slab: Tensor, priorities: Tensor) -> Tensor:
        """From (channel, z, y, x) of any size to (z, y, x). Untrained, it gives zero. It takes no priorities."""
        size = slab.shape[1:]
        padding = [side for length in reversed(size) for side in (0, -length % 2 ** (UNET_LEVELS - 1))]
        padded = functional.pad(slab, padding)
        # The result is the mean over the slab and its mirror image. On a CPU, torch is quicker with two than with one.
        pair = torch.stack([padded, padded.flip(-1)]).contiguous(memory_format=torch.channels_last_3d)
        skips = [self.first(pair)]
        for down in self.down:
            skips.append(down(skips[-1]))
        volume = skips.pop()
        for narrow, up in zip(self.narrow, self.up, strict=True):
            volume = up(skips.pop() + functional.interpolate(narrow(volume), scale_factor=2))
        outputs: Tensor = self.last(volume)[:, 0]
        return _OUTPUT_SCALE * (outputs[0] + outputs[1].flip(-1))[: size[0], : size[1], : size[2]] / 2


def _convolution(before: int, after: int, stride: int = 1) -> nn.Module:
    convolution = nn.Conv3d(before, after, 3, stride, padding=1)
    nn.init.kaiming_normal_(convolution.weight)
    return nn.Sequential(convolution, nn.LeakyReLU(0.1))
