"""Studies on one machine, through the real gate, with every arm side by side."""

from importlib import import_module
from typing import TYPE_CHECKING

import rtfed  # noqa: F401  Switches off Flower's own connections before anything imports it.

if TYPE_CHECKING:
    from rtfed_sim.api import simulate
    from rtfed_sim.own_network import network_study

__all__ = ["network_study", "simulate"]
_MODULES = {"network_study": "rtfed_sim.own_network", "simulate": "rtfed_sim.api"}


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Imports on first use, which keeps the command quick to start."""
        if name not in _MODULES:
            raise AttributeError(f"module 'rtfed_sim' has no attribute {name!r}")
        return getattr(import_module(_MODULES[name]), name)
