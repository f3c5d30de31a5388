"""Grids, dose-volume histograms and geometry, as pure functions."""
