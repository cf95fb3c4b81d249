"""Asks a network about words: evidence to learn from, counterexamples, and tests of a machine.

A fault is a counterexample that is confirmed on the module. Drift is the slow loss of a learned rule on long words.
"""
