"""Measure how a build's time and memory grow with the number of images.

`--full` also builds a benchmark of LIP-C's size, which needs about 29 GB of disk.
"""

import tempfile
from functools import partial
from pathlib import Path

import click

from manifests import open_benchmark
from manifests.corruptions.known_answers import check_known_answers
from manifests.sources.splits import Example
from manifests.support.commands import EXISTING_FOLDER
from speed.measuring import Targets, command, seconds
from speed.sources import lip_samples, repeated_source

SIZES, FULL_SIZE = [200, 2000], 10_000


def on_demand(examples: list[Example], targets: Targets) -> None:
    with tempfile.TemporaryDirectory() as name:
        links, out = repeated_source(examples, FULL_SIZE, Path(name, "source")), Path(name, "out")
        options = "--source", links, "--out", out, "--container", "on-demand"
        built = command("benchmark_builder", "build", "lip", *options)
        used = sum(path.lstat().st_blocks for path in out.rglob("*")) * 512 / 1e6
        targets.at_most(f"seconds to build {FULL_SIZE:,} images on demand", built.seconds, 60)
        targets.at_most("MB that they take on disk", used, 500)


@click.command(help=__doc__)
@click.argument("source", type=EXISTING_FOLDER)
@click.option("--full", is_flag=True)
def main(source: Path, full: bool) -> None:
    examples, targets, per_image = lip_samples(source, SIZES[0]), Targets(), []
    check_known_answers()  # fills the cache of compiled kernels
    for size in SIZES + [FULL_SIZE] * full:
        with tempfile.TemporaryDirectory() as name:
            links, out = repeated_source(examples, size, Path(name, "source")), Path(name, "out")
            built = command("benchmark_builder", "build", "lip", "--source", links, "--out", out)
            verified, info = (
                command("benchmark_builder", "verify", out),
                open_benchmark(out).info(),
            )
            print(f"{size:,} images, {info['bytes'] / 1e9:.1f} GB:", end=" ")
            print(f"built in {built.seconds:.1f} s, verified in {verified.seconds:.1f} s")
            per_image.append(built.seconds / size)
            targets.at_most("MB in the largest process", built.megabytes, 500)
            if len(per_image) > 1:
                growth = per_image[-1] / per_image[-2]
                targets.at_most("time per image, relative to the previous size", growth, 1.2)
            targets.at_most(
                "seconds for info", command("benchmark_builder", "info", out).seconds, 2
            )
            targets.at_most("seconds for open_benchmark", seconds(partial(open_benchmark, out)), 2)
    on_demand(examples, targets)
    targets.exit()


if __name__ == "__main__":
    main()
