"""A circuit's limit as the weights grow, and the machine that the limit is."""
