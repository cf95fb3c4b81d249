"""A step function as plain data, and the ways to evaluate it: in floats, and exactly. No torch here."""
