"""Decode, encode and lay out images and class maps."""
