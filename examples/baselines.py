"""Run every published checkpoint in a folder with the paper's settings. See `make baselines`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import click

import evaluator
from human_parsers.models.ours import read_network
from human_parsers.weights.checkpoints import read_checkpoint
from manifests import Benchmark, InputError, open_benchmark
from manifests.support.commands import (
    EXISTING_FOLDER,
    OUTPUT_FOLDER,
    corruptions_option,
    device_option,
    plain_messages,
)
from manifests.support.console import note


class Baseline(NamedTuple):
    dataset: str
    flip: bool
    published: str  # clean mIoU, from the architecture's own project


# By architecture and class count.
BASELINES = {
    ("schp", 20): Baseline("lip", True, "59.36 (protocol not stated)"),
    ("schp", 18): Baseline("atr", True, "82.29 (protocol not stated)"),
    ("schp", 7): Baseline("pascal-person-part", True, "71.46 (protocol not stated)"),
    ("ce2p", 20): Baseline("lip", True, "53.88 (no flip)"),
    ("pgecnet", 20): Baseline("lip", True, "not known"),
    ("deeplabv3plus", 21): Baseline("voc2012", False, "78.62"),
    ("pspnet", 21): Baseline("voc2012", False, "78.52"),
}


def checkpoints(folder: Path) -> Iterator[tuple[Path, str, Baseline]]:
    for path in sorted(folder.rglob("*")):
        if path.name.endswith((".pth", ".pth.tar", ".pt")):
            try:
                config = read_network(read_checkpoint(path)).config
            except InputError as error:
                note(f"Skipped: {error}")
                continue
            name = config.head.name
            if baseline := BASELINES.get((name, config.classes)):
                yield path, name, baseline
            else:
                note(f"Skipped: {path} is a {name} with {config.classes} classes, of no known set.")


def benchmarks_in(folder: Path) -> list[Benchmark]:
    paths = [*folder.glob("manifest.json"), *sorted(folder.glob("*/manifest.json"))]
    return [benchmark for benchmark in map(open_benchmark, paths) if benchmark.conditions]


@click.command()
@click.argument("weights", type=EXISTING_FOLDER)
@click.option("--benchmarks", type=EXISTING_FOLDER, required=True, help="One, or a folder of them.")
@click.option("--out", type=OUTPUT_FOLDER, required=True, help="The folder for the results.")
@click.option("--precision", default="fp32")
@device_option
@corruptions_option
def main(weights: Path, benchmarks: Path, out: Path, **options: Any) -> None:
    """Print each checkpoint's clean mIoU beside the one published for its architecture."""
    ran = 0
    with plain_messages():
        for path, architecture, baseline in checkpoints(weights):
            fitting = [
                b for b in benchmarks_in(benchmarks) if b.info()["dataset"] == baseline.dataset
            ]
            if not fitting:
                note(f"Skipped: {path} needs a benchmark of {baseline.dataset} in {benchmarks}.")
            for benchmark in fitting:
                name = "-".join(path.relative_to(weights).with_suffix("").parts)
                target = out / benchmark.path.name / f"{name}.h5"
                result = evaluator.run(
                    benchmark,
                    path,
                    name=name,
                    out=target,
                    flip=baseline.flip,
                    geometry="paper",
                    **options,
                )
                click.echo(
                    f"{result.headline}\n  on {benchmark.path.name}, {benchmark.info()['split']} "
                    f"split; published clean mIoU of {architecture}: {baseline.published}"
                )
                ran += 1
    if not ran:
        raise click.ClickException(f"{weights} holds no published checkpoint that could be run.")


if __name__ == "__main__":
    main()
