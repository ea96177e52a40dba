"""This code against the last release, in turns on one core: building, scoring and running."""

import shutil
import statistics
import tempfile
import warnings
from pathlib import Path

import click

import evaluator
from benchmark_builder import build
from manifests.support.commands import EXISTING_FOLDER
from manifests.support.console import console
from speed.measuring import Targets, median_ratio, one_core, timed_job

LAST_RELEASE = "0.2.0"
NOISE = 0.05  # as far as the median ratio of one code to itself strays from 1


def compare(what: str, job: list[object], rounds: int, targets: Targets) -> None:
    """The side that goes first changes in each round. Both must make the same thing."""
    times: dict[str | None, list[float]] = {None: [], LAST_RELEASE: []}
    made = set()
    for turn in range(rounds):
        for release in list(times)[:: -1 if turn % 2 else 1]:
            timing = timed_job(release, *job)
            times[release].append(timing.seconds)
            made.add(timing.made)
    ours, theirs = times.values()
    print(f"{what}: {statistics.median(ours):.2f} s against {statistics.median(theirs):.2f} s")
    targets.at_most("  different outputs", len(made), 1)
    targets.at_most(f"  time, times {LAST_RELEASE}'s", median_ratio(ours, theirs), 1 + NOISE)


@click.command(help=__doc__)
@click.argument("source", type=EXISTING_FOLDER)
@click.option("--limit", default=100, help="Images to score. A fifth as many are built and run.")
@click.option("--rounds", default=5)
def main(source: Path, limit: int, rounds: int) -> None:
    targets = Targets()
    console.quiet = True
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        few, many, masks = (scratch / folder for folder in ("few", "many", "masks"))
        build("lip", source=source, out=few, limit=limit // 5)
        build("lip", source=source, out=many, limit=limit, container="on-demand")
        evaluator.run(many, lambda image: image[..., 0] >> 6, name="red", save_predictions=masks)
        archive = shutil.make_archive(str(masks), "zip", masks)
        jobs: dict[str, list[object]] = {
            "Build": ["build", source, limit // 5, scratch],
            "Score a folder": ["score", many, masks],
            "Score a zip": ["score", many, archive],
            "Run a function": ["run", few, "function", scratch],
            "Run a network": ["run", few, "network", scratch],
        }
        with one_core():
            for what, job in jobs.items():
                compare(what, job, rounds, targets)
    targets.exit()


if __name__ == "__main__":
    main()
