import numpy as np
import pytest
import torch

from rtfed.nets.hybrid import HybridNet, moved, random_move


def test_the_papers_size_is_a_3d_resnet_18():
    with torch.device("meta"):
        net = HybridNet(channels=1, widths=(64, 128, 256, 512), blocks=2, pooled_stem=True, dense=64, clinical=18)
    kernels = [layer.kernel_size[0] for layer in net.modules() if isinstance(layer, torch.nn.Conv3d)]
    assert sorted(kernels) == [1] * 3 + [3] * 16 + [7]
    assert sum(weight.numel() for weight in net.encoder.parameters()) == pytest.approx(33.16e6, rel=1e-3)


def test_augmentation_turns_rigidly_in_a_box_that_is_not_square():
    volume = torch.zeros(1, 3, 9, 15)
    volume[0, 2, 4, 10] = 1
    quarter_turn_and_shift = torch.tensor([[0.0, 1, 0, 0], [-1, 0, 0, 2], [0, 0, 1, 0]])
    assert moved(volume, quarter_turn_and_shift)[0, 2, 7, 9] == pytest.approx(1, abs=1e-5)


def test_moves_stay_within_their_limits_and_half_are_mirrored():
    rng = np.random.default_rng(0)
    moves = np.array([random_move(rng, degrees=20, shift_voxels=4) for _ in range(400)])
    assert np.degrees(np.arccos(moves[:, 1, 1].min())) == pytest.approx(20, abs=0.5)
    assert np.abs(moves[:, :, 3]).max(axis=0) == pytest.approx([4, 4, 0], abs=0.1)
    assert np.abs(np.linalg.det(moves[:, :, :3])) == pytest.approx(1)
    assert (np.linalg.det(moves[:, :, :3]) < 0).mean() == pytest.approx(0.5, abs=0.08)
