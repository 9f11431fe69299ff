"""Argument validation, images, model and RNG state, paths and progress reporting."""
