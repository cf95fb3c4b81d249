"""The laboratory: training, state complexity, the scale N, the paper's tables, and sweeps."""
