"""From a checkpoint to an nn.Module."""
