"""Take images to a network's input, and its output back to the image."""
