"""Scores that are computed from sums over patients."""
