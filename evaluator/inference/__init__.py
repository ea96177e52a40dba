"""The parts of `run`: loading a model, the inference loop, and storing and resuming the work."""
