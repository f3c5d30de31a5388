"""Fitting methods that need only sums over patients."""
