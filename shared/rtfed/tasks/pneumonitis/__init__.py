"""The risk of radiation pneumonitis, from the 3D dose in the lungs and clinical columns."""
