"""Plumbing that knows nothing of benchmarks: errors, files, processes and the console."""
