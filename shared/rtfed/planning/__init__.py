"""A simple dose engine, and plans that are optimised with it. None of it is for clinical use."""
