"""The voxel net in torch, for training. `rtfed.voxel_dose.backbone` evaluates the same weights."""

import torch
from torch import Tensor, nn

from rtfed.arrays import FloatArray
from rtfed.voxel_dose.backbone import HIDDEN_SCALE, READOUT_SCALE, SHAPES, UNITS
from rtfed.voxel_dose.voxel_inputs import COUNT, IN_BODY


class VoxelNet(nn.Module):
    standardiser: Tensor

    def __init__(self, standardiser: FloatArray) -> None:
        super().__init__()
        self.register_buffer("standardiser", torch.tensor(standardiser))
        first, second, bias, readout = SHAPES
        self.first = nn.Parameter((2 * torch.rand(first) - 1) / first[0] ** 0.5)
        self.second = nn.Parameter((2 * torch.rand(second) - 1) / second[0] ** 0.5)
        self.bias = nn.Parameter(torch.zeros(bias))
        self.readout = nn.Parameter(torch.zeros(readout))

    def hidden(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        lower = torch.relu(inputs @ (self.standardiser @ self.first))
        return lower, torch.relu(lower @ self.second + inputs[..., IN_BODY, None] * self.bias)

    def forward(self, inputs: Tensor) -> Tensor:
        of_inputs, of_lower, of_upper = torch.split(self.readout, [COUNT, UNITS, UNITS])
        lower, upper = self.hidden(inputs)
        return READOUT_SCALE * (inputs @ of_inputs + HIDDEN_SCALE * (lower @ of_lower + upper @ of_upper))
