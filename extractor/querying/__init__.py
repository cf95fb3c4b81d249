"""Asks a network about words: evidence to learn from, counterexamples, and tests of a machine."""
