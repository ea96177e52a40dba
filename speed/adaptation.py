"""Time a run with test-time adaptation against a plain run of the same network."""

import statistics
import tempfile
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import click

import evaluator
import human_parsers
from human_parsers.runtime.devices import choose_device, device_name
from manifests import Benchmark
from manifests.support.console import logger
from speed.measuring import Targets, alternating, median_ratio
from speed.networks import random_network
from speed.sources import synthetic_benchmark


def measure_adaptation(
    bench: Benchmark, model: Path, side: int, rounds: int, targets: Targets, **options: Any
) -> None:
    """Time runs with no adaptation, `norm` and `tent`. `options` are passed to `evaluator.run`."""
    parsers = {
        method or "plain": human_parsers.load(model, preprocessing={"size": side}, adapt=method)
        for method in (None, "norm", "tent")
    }
    runs = {name: partial(evaluator.run, bench, p, **options) for name, p in parsers.items()}
    predictions = sum(len(counts.true) for counts in runs["plain"]().counts.values())
    times = alternating(rounds, **runs)
    speeds = (f"{key} {predictions / statistics.median(spent):.1f}" for key, spent in times.items())
    print(f"{parsers['plain'].model.title} at {side} px, images a second in fp32:", *speeds)
    targets.at_most(
        "time with norm, relative to a plain run", median_ratio(times["norm"], times["plain"]), 1.5
    )


@click.command(help=__doc__)
@click.option("--rounds", default=3)
def main(rounds: int) -> None:
    targets, logger.disabled = Targets(), True
    warnings.simplefilter("ignore")
    print(device_name(choose_device()))
    with tempfile.TemporaryDirectory() as name:
        bench = synthetic_benchmark(4, Path(name, "source"))
        model = Path(name, "model.safetensors")
        random_network(model, small=True)
        measure_adaptation(bench, model, 169, rounds, targets, sample=16)
        random_network(model)
        measure_adaptation(bench, model, 473, rounds, targets, corruptions=[], limit=2)
    targets.exit()


if __name__ == "__main__":
    main()
