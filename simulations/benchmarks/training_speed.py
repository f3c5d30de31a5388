"""What privacy costs in time: one step of a 3D network beside plain PyTorch and Opacus, and masking a large update.

Usage: OMP_NUM_THREADS=1 python simulations/benchmarks/training_speed.py
"""

import time
import warnings
from collections.abc import Callable
from statistics import median

import numpy as np
import torch
from opacus import GradSampleModule
from opacus.optimizers import DPOptimizer
from torch import Tensor, nn

from rtfed.nets.objective import Objective, best_device
from rtfed.privacy.masking import Masker, to_words
from rtfed.privacy.randomness import Keystream
from rtfed.privacy.training import Schedule, Training, noisy_round
from rtfed.wire.keys import Keys

ROUNDS = 7
BATCH, SIDE = 16, 32
MASKED, SITES = 33_000_000, 4
DEVICE = best_device()


def network() -> nn.Module:
    layers: list[nn.Module] = []
    for before, after, stride in ((1, 16, 1), (16, 32, 2), (32, 64, 2), (64, 88, 2)):
        layers += [nn.Conv3d(before, after, 3, stride, 1), nn.GroupNorm(4, after), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool3d(1), nn.Flatten(), nn.Linear(88, 1))


def loss(net: nn.Module, volumes: Tensor) -> Tensor:
    return net(volumes).square().mean()


def torch_step(net: nn.Module, optimiser: torch.optim.Optimizer, volumes: np.ndarray) -> Callable[[], None]:
    def step() -> None:
        optimiser.zero_grad()
        loss(net, torch.from_numpy(volumes).to(DEVICE)).backward()
        optimiser.step()

    return step


def seconds(work: Callable[[], object]) -> float:
    clock = time.process_time if DEVICE.type == "cpu" else time.perf_counter
    start = clock()
    work()
    if DEVICE.type == "cuda":
        torch.cuda.synchronize()
    return clock() - start


def steps() -> None:
    volumes = np.random.default_rng(0).normal(size=(BATCH, 1, SIDE, SIDE, SIDE)).astype(np.float32)
    plain, hooked = network().to(DEVICE), GradSampleModule(network().to(DEVICE))
    noisy = DPOptimizer(
        torch.optim.SGD(hooked.parameters(), 0.01), noise_multiplier=1, max_grad_norm=1, expected_batch_size=BATCH
    )
    objective = Objective(network=network, example=lambda volume, public, rng: [volume[None]], loss=loss)
    training = Training(name="net", summary="", objective=objective, schedule=Schedule(rounds=1), clip=1, share=1)
    request = np.concatenate([[0.01, 0], objective.initial(np.random.default_rng(0))])
    works = [
        torch_step(plain, torch.optim.SGD(plain.parameters(), 0.01), volumes),
        torch_step(hooked, noisy, volumes),
        lambda: noisy_round(training, volumes, request, bound=1, noise_sd=1, secret=Keystream()),
    ]
    times = [[seconds(work) for work in works] for _ in range(ROUNDS + 1)]
    without, opacus, ours = map(median, zip(*times[1:], strict=True))
    print(f"A step on {DEVICE.type}, {objective.size:,} weights, {BATCH} patients of {SIDE}^3 voxels:")
    print(f"  plain {without:.3f} s, Opacus {opacus:.3f} s, rtfed {ours:.3f} s")
    print(f"  rtfed takes {ours / without:.2f} of plain and {ours / opacus:.2f} of Opacus")


def masks() -> None:
    keys = [Keys() for _ in range(SITES)]
    masker = Masker(keys[0].exchange, [bytes.fromhex(one.public_exchange) for one in keys], "study")
    update = np.zeros(MASKED)
    noise = seconds(lambda: Keystream().add_noise(update, 1.0))
    masking = seconds(lambda: masker.mask(to_words(update, 2.0**-20), "request"))
    print(f"{MASKED:,} weights among {SITES} sites: masks {masking:.2f} s a site, noise {noise:.2f} s a step")


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "Full backward hook")
    steps()
    masks()
