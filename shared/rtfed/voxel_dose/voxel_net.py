"""The voxel net in torch, for training. `rtfed.voxel_dose.backbone` evaluates the same weights."""

import torch
from torch import Tensor, nn

from rtfed.voxel_dose.backbone import HIDDEN_SCALE, READOUT_SCALE, UNITS, WIDE
from rtfed.voxel_dose.voxel_inputs import COUNT, IN_BODY


class VoxelNet(nn.Module):
    """Its parameters are in the order of `backbone.NET`."""

    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Parameter((2 * torch.rand(COUNT, UNITS) - 1) / COUNT**0.5)
        self.second = nn.Parameter((2 * torch.rand(UNITS, UNITS) - 1) / UNITS**0.5)
        self.bias = nn.Parameter(torch.zeros(UNITS))
        self.readout = nn.Parameter(torch.zeros(WIDE))

    def hidden(self, inputs: Tensor, standardiser: Tensor) -> tuple[Tensor, Tensor]:
        lower = torch.relu(inputs @ (standardiser @ self.first))
        return lower, torch.relu(lower @ self.second + inputs[..., IN_BODY, None] * self.bias)

    def forward(self, inputs: Tensor, standardiser: Tensor) -> Tensor:
        of_inputs, of_lower, of_upper = torch.split(self.readout, [COUNT, UNITS, UNITS])
        lower, upper = self.hidden(inputs, standardiser)
        return READOUT_SCALE * (inputs @ of_inputs + HIDDEN_SCALE * (lower @ of_lower + upper @ of_upper))
