"""What the consoles of a site and of a coordinator share: the guard, forms, long work and the look."""
