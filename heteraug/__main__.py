"""The entry point that lets torchrun start the command: `torchrun -m heteraug train …`."""

from heteraug.cli import main

main()
