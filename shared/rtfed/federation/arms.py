"""The names of the arms. Commands import this at start-up, so it imports nothing."""

ALL_ARMS = ("alone", "pooled", "federated", "private", "adapted")
