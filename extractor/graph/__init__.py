"""The traced computation graph of a network: its limit, its exploration and its exports."""
