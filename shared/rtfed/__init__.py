"""What all parties of a federated radiotherapy study agree on."""

import os
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rtfed.api import load_model, predict, read_patient

__all__ = ["load_model", "predict", "read_patient"]

# Flower reads these when it is imported. Left on, it calls home and installs packages that a peer names.
os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
os.environ["FLWR_DISABLE_UPDATE_CHECK"] = "1"
os.environ["FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION"] = "1"


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Imports on first use, which keeps the command quick to start."""
        if name not in __all__:
            raise AttributeError(f"module 'rtfed' has no attribute {name!r}")
        return getattr(import_module("rtfed.api"), name)
