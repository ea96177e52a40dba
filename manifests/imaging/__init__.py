"""Code that decodes, encodes, resizes and draws images and class maps."""
