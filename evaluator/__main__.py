"""Lets torchrun start the command: `torchrun -m evaluator run …`."""

from evaluator.cli import main

main()
