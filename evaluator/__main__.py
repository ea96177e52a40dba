"""Entry point that lets torchrun start the command, as in `torchrun -m evaluator run …`."""

from evaluator.cli import main

main()
