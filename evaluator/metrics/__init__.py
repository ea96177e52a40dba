"""Pixel counts, and the metrics and confidence intervals that are computed from them."""
