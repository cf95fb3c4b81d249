"""How a module is fed a word, and what its outputs mean."""
