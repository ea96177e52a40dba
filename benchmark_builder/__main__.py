"""`python -m benchmark_builder` is `benchmark-builder`."""

from benchmark_builder.cli import main

main()
