"""The coordinator: it asks the sites for sums and sees only their totals."""

import rtfed  # noqa: F401  Switches off Flower's own connections before anything imports it.
