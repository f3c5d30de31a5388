"""What kbp and dose share: the dose in a voxel, from its geometry, by a linear head on a pre-trained backbone."""
