"""Generated patients. None of them is derived from a real person."""
