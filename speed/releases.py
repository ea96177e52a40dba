"""This code against the last release, in turns on one core: building, scoring and running."""

import json
import shutil
import statistics
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import click

from manifests.support.commands import EXISTING_FOLDER
from manifests.support.console import console
from speed.measuring import Targets, Timing, job_timer, median_ratio, one_core

LAST_RELEASE = "0.2.0"
NOISE = 0.05  # allowed for; `--control` shows how far this code's ratio to itself strays from 1


def compare(what: str, runs: list[Callable[[], Timing]], rounds: int, targets: Targets) -> None:
    """Short turns, so that a busy host slows both alike. Both must make the same thing."""
    made = {run().made for run in runs}
    ours: list[float] = []
    theirs: list[float] = []
    for turn in range(rounds):
        for run, times in list(zip(runs, (ours, theirs), strict=True))[:: -1 if turn % 2 else 1]:
            timing = run()
            times.append(timing.seconds)
            made.add(timing.made)
    print(f"{what}: {statistics.median(ours):.2f} s against {statistics.median(theirs):.2f} s")
    targets.at_most("  different outputs", len(made), 1)
    targets.at_most("  median ratio", median_ratio(ours, theirs), 1 + NOISE)


@click.command(help=__doc__)
@click.argument("source", type=EXISTING_FOLDER)
@click.option("--limit", default=30, help="Images to score. A fifth as many are built and run.")
@click.option("--rounds", default=16)
@click.option("--control", is_flag=True, help="Compare this code with itself.")
def main(source: Path, limit: int, rounds: int, control: bool) -> None:
    targets = Targets()
    console.quiet = True
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        few, many, masks = (scratch / folder for folder in ("few", "many", "masks"))
        with job_timer(LAST_RELEASE) as last:  # it cannot read what this code writes
            last("write", source, few, json.dumps({"limit": limit // 5}))
            last("write", source, many, json.dumps({"limit": limit, "container": "on-demand"}))
            last("write_masks", many, masks)
        archive = shutil.make_archive(str(masks), "zip", masks)
        jobs: dict[str, list[object]] = {
            "Build": ["build", source, limit // 5, scratch],
            "Score a folder": ["score", many, masks],
            "Score a zip": ["score", many, archive],
            "Run a function": ["run", few, "function", scratch],
            "Run a network": ["run", few, "network", scratch],
        }
        other = None if control else LAST_RELEASE
        with one_core(), job_timer(None) as ours, job_timer(other) as theirs:
            for what, job in jobs.items():
                compare(what, [partial(ours, *job), partial(theirs, *job)], rounds, targets)
    targets.exit()


if __name__ == "__main__":
    main()
