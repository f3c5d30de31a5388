"""Readers that turn what hospitals store into patients."""
