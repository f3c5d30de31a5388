"""Accounting, clipping, noise and masks, as pure functions."""
