"""The evaluator's commands that read predicted masks: `score` and `gallery`."""

import shlex
from typing import Any

import click

import evaluator
from evaluator.choices import RESIZE_RULES
from evaluator.cli.options import bench_argument, name_option, overwrite_option, sample_option
from manifests.support.commands import (
    EXISTING_PATH,
    OUTPUT_FILE,
    CommaList,
    Command,
    corruptions_option,
    jobs_option,
    severities_option,
)

READING_MASKS = {"Reading the masks": "--palette --pattern --resize --stored-values"}

palette_option = click.option(
    "--palette",
    metavar="P",
    help="How colours in the masks map to classes: voc, lip, mman, grey, indices, or a file.",
)
pattern_option = click.option(
    "--pattern",
    metavar="P",
    help="The pattern of the masks' file names, such as '{id}_fake_B.png'.",
)
resize_option = click.option(
    "--resize",
    type=click.Choice(RESIZE_RULES),
    help="For masks at the network's size: the resize that was applied to the images, to undo it.",
)
stored_values_option = click.option(
    "--stored-values",
    is_flag=True,
    help="Map the masks' values to classes as the dataset's own label files are mapped.",
)


@click.command(
    cls=Command,
    sections={
        "The result": "--out --name --overwrite",
        "What to score": "--sample --partial --measures",
        **READING_MASKS,
    },
)
@bench_argument
@click.argument("predictions", type=EXISTING_PATH)
@name_option
@click.option("--out", type=OUTPUT_FILE, required=True, help="The result file (.h5) to write.")
@overwrite_option
@sample_option
@click.option(
    "--measures",
    default="",
    show_default=False,
    metavar="boundary",
    help="Also measure Boundary IoU.",
)
@click.option(
    "--partial",
    is_flag=True,
    help="Accept masks for only some of the conditions. Such a result is not ranked.",
)
@palette_option
@pattern_option
@resize_option
@stored_values_option
@jobs_option
def score(**options: Any) -> None:
    """Score predicted masks against a benchmark's labels.

    BENCH is the benchmark's folder. PREDICTIONS is a folder or a zip file with a folder for each
    condition, such as clean and fog_1. Each of those holds <id>.png or <id>.npy files of class ids.

    \b
    Example:
      evaluator score LIP-C masks --name Mine --out results/mine.h5
    """
    from evaluator.reports.closing import closing_text

    click.echo(closing_text(evaluator.score(**options)))
    click.echo(f"For the report: {shlex.join(['evaluator', 'report', str(options['out'])])}")


@click.command(
    cls=Command,
    sections={
        "What to draw": "--out --images --worst --corruptions --severities --sample",
        **READING_MASKS,
    },
)
@bench_argument
@click.argument("predictions", nargs=-1, required=True, type=EXISTING_PATH)
@click.option("--out", type=OUTPUT_FILE, required=True, help="The PNG or PDF file to write.")
@click.option(
    "--images",
    type=CommaList(),
    metavar="ID,ID",
    help="The ids of the images to draw. [default: chosen for a large subject]",
)
@corruptions_option
@severities_option
@click.option(
    "--worst",
    type=click.IntRange(min=1),
    metavar="N",
    help="Draw the N worst cases of the first model.",
)
@sample_option
@palette_option
@pattern_option
@resize_option
@stored_values_option
def gallery(**options: Any) -> None:
    """Draw images with their labels and each model's masks.

    BENCH is the benchmark's folder. Give one PREDICTIONS folder for each model, in the layout that
    `evaluator score` reads.

    \b
    Examples:
      evaluator gallery LIP-C masks --corruptions snow --out snow.png
      evaluator gallery LIP-C masks --worst 3 --out failures.png
    """
    evaluator.gallery(**options)
    click.echo(options["out"])
