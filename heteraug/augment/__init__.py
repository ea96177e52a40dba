"""Augmentations of a batch of images, on any device."""
