"""The dose models, and their scores."""
