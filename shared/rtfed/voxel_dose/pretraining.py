"""Trains a backbone on generated patients alone: `make backbone`.

One net learns the doses of many planning styles at once, with a readout for each. Its hidden units thus come to
span the ways in which clinics differ from the quick plans, and a study has only to choose among those.
"""

import hashlib

import numpy as np
import torch
from torch import nn

from rtfed.arrays import FloatArray, IntArray
from rtfed.events import progress, say
from rtfed.files import write_whole
from rtfed.nets.weights import built, flat_weights
from rtfed.phantoms.varied import REFERENCE_GY, Style, planned_gy, random_style, varied_scene
from rtfed.schema import tensors
from rtfed.voxel_dose.backbone import FOLDER, READOUT_SCALE, UNITS, Backbone
from rtfed.voxel_dose.voxel_inputs import IN_BODY, PLAN, VoxelInputs
from rtfed.voxel_dose.voxel_net import VoxelNet

_STYLES, _STYLES_EACH = 24, 3
_BEAMS = 9
_BODY_VOXELS, _STRUCTURE_VOXELS = 3072, 160
_BATCH = 1024


def pretrain(*, phantoms: int = 200, steps: int = 5000) -> tuple[Backbone, float]:
    """The backbone, and its mean absolute error in Gy over the last steps."""
    styles = [random_style(np.random.default_rng([1, number])) for number in range(_STYLES)]
    examples = [_example(number, styles) for number in progress(range(phantoms), "Planning phantoms", phantoms)]
    inputs, residuals, chosen = (np.concatenate(column) for column in zip(*examples, strict=True))
    standardiser = _standardiser(inputs)
    network = built(lambda: nn.ModuleList([VoxelNet(), nn.Linear(UNITS, _STYLES)]))
    net, readouts = network.children()
    assert isinstance(net, VoxelNet)
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 5e-3, total_steps=steps)
    rng, errors = np.random.default_rng(0), []
    for _ in progress(range(steps), "Training", steps):
        batch = rng.integers(len(inputs), size=_BATCH)
        by_style = READOUT_SCALE * readouts(net.hidden(torch.tensor(inputs[batch]), torch.tensor(standardiser))[-1])
        error = (by_style.gather(1, torch.tensor(chosen[batch])) - torch.tensor(residuals[batch])).abs().mean()
        optimiser.zero_grad()
        error.backward()
        optimiser.step()
        schedule.step()
        errors.append(error.item())
    weights = flat_weights(net).astype(np.float32)
    wide = Backbone(standardiser, weights, np.empty(0)).wide(inputs[::4])
    return Backbone(standardiser, weights, wide.T @ wide / len(wide)), REFERENCE_GY * float(np.mean(errors[-100:]))


def _example(number: int, styles: list[Style]) -> tuple[FloatArray, FloatArray, IntArray]:
    """For some of a phantom's voxels: the inputs, a few styles' doses less the quick plan, and which styles."""
    rng = np.random.default_rng([0, number])
    scene = varied_scene(rng)
    structures = [*scene.named_organs.values(), *(shape.voxels for shape, _ in scene.targets.levels)]
    voxels = np.concatenate(
        [rng.choice(scene.body.voxels, _BODY_VOXELS), *(rng.choice(part, _STRUCTURE_VOXELS) for part in structures)]
    )
    voxels = voxels[scene.body.holds(voxels)]
    inputs = VoxelInputs(scene, _BEAMS, REFERENCE_GY).at(voxels)
    chosen = (_STYLES_EACH * number + np.arange(_STYLES_EACH)) % len(styles)
    doses = np.array([planned_gy(scene, styles[style], voxels) / REFERENCE_GY for style in chosen], np.float32)
    return np.ascontiguousarray(inputs), (doses - inputs[:, PLAN]).T, np.tile(chosen, (len(voxels), 1))


def _standardiser(inputs: FloatArray) -> FloatArray:
    """It centres by way of the input that is 1 in the body, so that outside the body all stays zero."""
    scale = inputs.std(axis=0, dtype=np.float64) + 0.05
    matrix = np.diag(1 / scale)
    matrix[IN_BODY] = -inputs.mean(axis=0, dtype=np.float64) / scale
    matrix[IN_BODY, IN_BODY] = 1
    return matrix.astype(np.float32)


if __name__ == "__main__":
    torch.set_num_threads(1)
    backbone, error_gy = pretrain()
    content = tensors.to_bytes(backbone, "Trained on generated patients only, by `make backbone`.")
    name = hashlib.sha256(content).hexdigest()[:12]
    write_whole(FOLDER / f"{name}.safetensors", content)
    say(f'Its error on the phantoms is {error_gy:.2f} Gy. To ship it, set SHIPPED = "{name}" in backbone.py.')
