"""Studies on one machine, through the real gate, with every arm side by side."""

import rtfed  # noqa: F401  Switches off Flower's own connections before anything imports it.
