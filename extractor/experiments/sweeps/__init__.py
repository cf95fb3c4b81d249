"""Extraction from many checkpoints at once."""
