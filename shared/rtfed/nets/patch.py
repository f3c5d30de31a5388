"""A net that refines a first guess of the dose in axial patches, after Jensen et al.

Three dilated convolutions see a patch's surroundings, and six residual blocks each correct its dose.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from rtfed.nets.sizes import PATCH_BLOCKS, PATCH_DILATIONS, PATCH_SIDE, PATCH_UNITS

_LARGEST_CORRECTION = 0.3


class PatchNet(nn.Module):
    def __init__(self, channels: int, width: int, priorities: int) -> None:
        super().__init__()
        self.dilated = nn.ModuleList(
            nn.Conv2d(channels, width, 3, padding=rate, dilation=rate) for rate in PATCH_DILATIONS
        )
        inputs = (len(PATCH_DILATIONS) * width + 1) * PATCH_SIDE**2 + priorities
        self.blocks = nn.ModuleList(_block(inputs) for _ in range(PATCH_BLOCKS))

    def forward(self, slab: Tensor, priorities: Tensor) -> Tensor:
        """From (channel, z, y, x), whose first channel is the guess, to its correction. Untrained, it gives zero."""
        _, slices, rows, columns = slab.shape
        planes = functional.pad(slab, [0, -columns % PATCH_SIDE, 0, -rows % PATCH_SIDE]).transpose(0, 1)

        def patches(values: Tensor) -> Tensor:
            return functional.unfold(values, PATCH_SIDE, stride=PATCH_SIDE).transpose(1, 2)

        seen = patches(torch.cat([convolution(planes) for convolution in self.dilated], dim=1))
        context = torch.cat([seen, priorities.expand(slices, seen.shape[1], -1)], dim=2)
        guess = dose = patches(planes[:, :1])
        for block in self.blocks:
            dose = dose + _LARGEST_CORRECTION * block(torch.cat([context, dose], dim=2))
        correction = functional.fold((dose - guess).transpose(1, 2), planes.shape[2:], PATCH_SIDE, stride=PATCH_SIDE)
        return correction[:, 0, :rows, :columns]


def _block(inputs: int) -> nn.Module:
    last = nn.Linear(PATCH_UNITS, PATCH_SIDE**2)
    for weight in last.parameters():
        nn.init.zeros_(weight)
    hidden = nn.Linear(inputs, PATCH_UNITS), nn.LeakyReLU(0.2), nn.Linear(PATCH_UNITS, PATCH_UNITS), nn.LeakyReLU(0.2)
    return nn.Sequential(*hidden, last, nn.Softsign())
