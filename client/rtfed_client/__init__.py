"""A site: its cohorts, its ledger, and the gate through which everything leaves."""

import rtfed  # noqa: F401  Switches off Flower's own connections before anything imports it.
