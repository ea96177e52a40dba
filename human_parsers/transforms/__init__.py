"""Transforms that turn an image into a network's input, and map the output back to the image."""
