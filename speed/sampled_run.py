"""A sampled run's time against its share of the full run's passes, in each container."""

import statistics
import tempfile
import warnings
from functools import partial
from pathlib import Path

import click

import evaluator
import human_parsers
from benchmark_builder import build
from manifests import CONDITIONS, Benchmark
from manifests.support.commands import EXISTING_FOLDER
from manifests.support.console import console
from speed.measuring import Targets, seconds
from speed.networks import random_network
from speed.sources import lip_samples, repeated_source

IMAGES = 80  # the fewest of which a sample of 1 reaches every condition
SIDE = 129  # that of the study's parsers


def timed_run(bench: Benchmark, parser: human_parsers.Parser, sample: int | None) -> float:
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "result.h5")
        return seconds(partial(evaluator.run, bench, parser, sample=sample, out=out))


@click.command(help=__doc__)
@click.argument("source", type=EXISTING_FOLDER)
def main(source: Path) -> None:
    targets, console.quiet = Targets(), True
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        links = repeated_source(lip_samples(source, 200), IMAGES, scratch / "source")
        random_network(path := scratch / "model.safetensors", small=True)
        parser = human_parsers.load(path, preprocessing={"size": SIDE})
        for container in ("on-demand", "folders", "hdf5"):
            bench = build("lip", source=links, out=scratch / container, container=container)
            assert bench is not None
            timed_run(bench, parser, 1)  # warms it up
            before = [timed_run(bench, parser, 1) for _ in range(2)]
            full = timed_run(bench, parser, None)
            sampled = statistics.median([*before, *(timed_run(bench, parser, 1) for _ in range(2))])
            what = f"{container}: K = 1 in {sampled:.1f} s, all in {full:.0f} s; times its share"
            targets.at_most(what, sampled / (full * 2 / len(CONDITIONS)), 1.2)
    targets.exit()


if __name__ == "__main__":
    main()
