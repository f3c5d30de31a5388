"""The commands that belong to no party."""
