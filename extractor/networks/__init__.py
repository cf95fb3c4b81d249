"""Checkpoints, stock architectures, and how to call a module."""
