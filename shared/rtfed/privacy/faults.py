"""Tells a fault of the machine, which stops a round, from a patient's own failure, which counts as zero."""

from concurrent.futures import BrokenExecutor

_KINDS = (MemoryError, OSError, ImportError, SystemError, BrokenExecutor)
_TORCH_KINDS = frozenset({"OutOfMemoryError", "AcceleratorError", "CudaError", "DeferredCudaCallError"})
_PHRASES = (
    "defaultcpuallocator",
    "out of memory",
    "not enough memory",
    "cannot allocate memory",
    "bad_alloc",
    "bad allocation",
    "could not create a primitive",
    "could not execute a primitive",
    "cuda error",
    "cuda driver",
    "cuda runtime",
    "no cuda gpus",
    "nvidia driver",
    "nvml",
    "cublas",
    "cudnn",
    "cufft",
    "curand",
    "cusolver",
    "cusparse",
    "unable to find an engine",
    "can't start new thread",
    "cannot schedule new futures",
    "resource temporarily unavailable",
)
"""Torch, its libraries and Python's threads report these as a plain RuntimeError."""


def is_machine_fault(error: BaseException) -> bool:
    """Whether memory, a disk, a GPU or the installation failed, in this error or in one that it was raised from."""
    if isinstance(error, _KINDS):
        return True
    if isinstance(error, RuntimeError):
        text = str(error).lower()
        if type(error).__name__ in _TORCH_KINDS or any(phrase in text for phrase in _PHRASES):
            return True
    cause = error.__cause__
    return cause is not None and cause is not error and is_machine_fault(cause)
