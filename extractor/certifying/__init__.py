"""Proves that a network, as it is, gives a machine's output at every length, or finds a word where it does not."""
