"""Pixel counts, and the metrics and intervals that follow from them."""
