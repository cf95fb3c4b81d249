"""A network's step as plain data, and its interpretation in floats, exactly, on intervals and in sympy."""
