"""Run the `benchmark-builder` command as `python -m benchmark_builder`."""

from benchmark_builder.cli import main

main()
