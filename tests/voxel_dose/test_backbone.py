import hashlib

import numpy as np
import pytest
import torch

from rtfed.nets.patch import PatchNet
from rtfed.nets.unet import UNet
from rtfed.phantoms.varied import REFERENCE_GY, planned_gy, random_style, varied_scene
from rtfed.voxel_dose.backbone import FIRST, FOLDER, NET, SHIPPED, blended_nets, shipped
from rtfed.voxel_dose.pretraining import pretrain
from rtfed.voxel_dose.voxel_inputs import COUNT, PLAN, VoxelInputs
from rtfed.voxel_dose.voxel_net import VoxelNet

RNG = np.random.default_rng(0)
INPUTS = RNG.random((50, COUNT), np.float32)
WEIGHTS = RNG.normal(0, 0.1, NET.size)


@pytest.mark.parametrize("name", sorted({FIRST, SHIPPED}))
def test_a_backbones_file_is_named_by_its_hash(name):
    assert hashlib.sha256((FOLDER / f"{name}.safetensors").read_bytes()).hexdigest().startswith(name)


def test_numpy_evaluates_a_net_as_torch_does():
    net = VoxelNet()
    torch.nn.utils.vector_to_parameters(torch.tensor(WEIGHTS).float(), net.parameters())
    by_torch = net(torch.tensor(INPUTS), torch.tensor(shipped().standardiser)).detach()
    np.testing.assert_allclose(shipped().net_dose(WEIGHTS, INPUTS), by_torch, atol=1e-5)


def test_blending_with_an_untrained_net_shrinks_the_output():
    blended = blended_nets(shipped().weights, WEIGHTS, 0.25)
    np.testing.assert_allclose(
        shipped().net_dose(blended, INPUTS), 0.75 * shipped().net_dose(WEIGHTS, INPUTS), atol=1e-6
    )


def test_the_shipped_backbone_fits_a_new_style_better_than_the_inputs_alone_or_an_untrained_one():
    """Fails if the inputs change."""
    rng = np.random.default_rng(99)
    style, inputs, residuals = random_style(rng), [], []
    for scene in (varied_scene(rng) for _ in range(3)):
        voxels = rng.choice(scene.body.voxels, 3000)
        inputs.append(VoxelInputs(scene, 9, REFERENCE_GY).at(voxels))
        residuals.append(planned_gy(scene, style, voxels) / REFERENCE_GY - inputs[-1][:, PLAN])
    inputs, residuals = np.concatenate(inputs), np.concatenate(residuals)

    def error(features):
        fit = np.linalg.lstsq(features[::2].astype(float), residuals[::2], rcond=1e-4)[0]
        return np.abs(features[1::2] @ fit - residuals[1::2]).mean()

    untrained, _ = pretrain(phantoms=1, steps=3)
    assert error(shipped().wide(inputs)) < 0.97 * min(error(inputs), error(untrained.wide(inputs)))


@pytest.mark.parametrize("network", [UNet(3, 2), PatchNet(3, 2, 1)], ids=["unet", "patch"])
def test_an_untrained_convolutional_net_leaves_a_slab_of_any_size_unchanged(network):
    assert torch.equal(network(torch.rand(3, 5, 13, 22), torch.zeros(1)), torch.zeros(5, 13, 22))
