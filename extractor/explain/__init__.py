"""Which units and gates make each state, and where a network and its limit part."""
