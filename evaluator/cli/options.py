"""The arguments and options that several of the evaluator's commands share."""

import click

from manifests.support.commands import EXISTING_PATH

bench_argument = click.argument("benchmark", metavar="BENCH", type=EXISTING_PATH)
name_option = click.option(
    "--name", help="The model's name in reports. [default: taken from its file]"
)
sample_option = click.option(
    "--sample",
    type=click.IntRange(1, 80),
    metavar="K",
    help="Use each image clean and in only K of the 80 corrupted conditions. The corrupted scores "
    "are then estimates.",
)
overwrite_option = click.option(
    "--overwrite",
    is_flag=True,
    help="Replace the result in --out, even if it is another model's or covers more.",
)
