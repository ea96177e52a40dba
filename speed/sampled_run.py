"""Check that a run with `--sample 1` takes about 2/81 of a full run's time, in each container.

Such a run predicts each image in 2 of the 81 conditions: clean, and one corrupted condition.
"""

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
from manifests.support.console import logger
from speed.measuring import Targets, seconds
from speed.networks import random_network
from speed.sources import lip_samples, repeated_source

PHOTOGRAPHS = 40
COPIES = 10  # of each photograph. The full run is timed on one copy of each, and scaled up
ROUNDS = 2
CONTAINERS = ("on-demand", "folders", "hdf5")
SIDE = 129  # the input size of the parsers in docs/results/study.md


def timed_run(bench: Benchmark, parser: human_parsers.Parser, **options: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "result.h5")
        return seconds(partial(evaluator.run, bench, parser, out=out, **options))


@click.command(help=__doc__)
@click.argument("source", type=EXISTING_FOLDER)
@click.option("--container", "containers", multiple=True, default=CONTAINERS)
def main(source: Path, containers: tuple[str, ...]) -> None:
    targets, logger.disabled = Targets(), True
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        links = repeated_source(
            lip_samples(source, PHOTOGRAPHS), PHOTOGRAPHS * COPIES, scratch / "source"
        )
        random_network(path := scratch / "model.safetensors", small=True)
        parser = human_parsers.load(path, preprocessing={"size": SIDE})
        for container in containers:
            bench = build("lip", source=links, out=scratch / container, container=container)
            assert bench is not None
            timed_run(bench, parser, limit=1)  # warms it up
            samples = [timed_run(bench, parser, sample=1)]
            parts = []
            for _ in range(ROUNDS):
                parts.append(timed_run(bench, parser, limit=PHOTOGRAPHS))
                samples.append(timed_run(bench, parser, sample=1))
            sampled = statistics.median(samples)
            full = COPIES * statistics.median(parts)
            what = (
                f"{container}: K = 1 in {sampled:.1f} s, a full run in {full:.0f} s; "
                "time relative to 2/81 of the full run"
            )
            targets.at_most(what, sampled / (full * 2 / len(CONDITIONS)), 1.2)
    targets.exit()


if __name__ == "__main__":
    main()
