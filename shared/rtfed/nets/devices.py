"""Where networks run."""

import torch

CPU = torch.device("cpu")


def best_device() -> torch.device:
    """The first NVIDIA GPU that `CUDA_VISIBLE_DEVICES` leaves visible, else the CPU."""
    return torch.device("cuda", 0) if torch.cuda.is_available() else CPU


def has_bfloat16(device: torch.device) -> bool:
    """float16 is never used: it needs a loss scale, which one patient's overflow would change for the others."""
    return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
