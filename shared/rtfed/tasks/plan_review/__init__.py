"""Whether a plan gives up target coverage to spare an organ, and why."""
