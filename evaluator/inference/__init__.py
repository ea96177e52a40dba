"""Run a model over a benchmark's images."""
