"""Runs any task: finds it, computes and caches its features, and stores and applies its models."""
