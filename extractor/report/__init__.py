"""What a result says to its reader: the answer, how far it can be trusted, and what to do next."""
