"""Where a model runs: devices, torchrun's ranks, and data loaders."""
