"""Tunes a copy of the weights until their limit is a given machine."""
