"""Data augmentations that work on a batch of image tensors, on any device."""
