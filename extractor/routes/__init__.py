"""The ways from a network to a machine, and the choice among them."""
