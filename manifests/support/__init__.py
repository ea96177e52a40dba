"""General utilities not specific to benchmarks: errors, files, processes and the console."""
