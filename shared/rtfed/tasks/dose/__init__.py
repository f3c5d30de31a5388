"""dose: the 3D dose from anatomy."""
