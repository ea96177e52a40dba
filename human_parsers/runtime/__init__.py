"""Support for running a model: devices, torchrun's processes (ranks), and data loaders."""
