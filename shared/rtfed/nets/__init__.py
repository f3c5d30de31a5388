"""Neural networks, and their gradients patient by patient. Only this package and its users import torch."""
