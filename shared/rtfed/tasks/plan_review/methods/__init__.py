"""The parts of the method: planning objectives, Shapley values, and their plots."""
