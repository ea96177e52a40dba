"""Evaluate each published checkpoint in a folder with its authors' settings (`make baselines`)."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import click

import evaluator
from human_parsers.models.builtin import read_network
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
    """An architecture's test settings on one dataset, and its published clean mIoU."""

    published: str = "not known"
    flip: bool = True
    scales: tuple[float, ...] = (1,)
    submission: Path | None = None


LIP, ATR, PASCAL, CIHP, VOC = "lip", "atr", "pascal-person-part", "cihp", "voc2012"
DATASET_BY_CLASSES = {20: LIP, 18: ATR, 7: PASCAL, 21: VOC}  # if a checkpoint names no dataset
UNKNOWN_SPLIT = Path(__file__).with_name("unknown-split.toml")
MMAN_SCALES = (0.75, 1, 1.25)
SIX_SCALES = Baseline(scales=(0.5, 0.75, 1, 1.25, 1.5, 1.75))
BASELINES = {
    ("schp", LIP): Baseline("59.36 (protocol not stated)"),
    ("schp", ATR): Baseline("82.29 (protocol not stated)", submission=UNKNOWN_SPLIT),
    ("schp", PASCAL): Baseline("71.46 (protocol not stated)"),
    ("ce2p", LIP): Baseline("53.88 (no flip)"),
    ("pgecnet", LIP): Baseline(),
    ("corrpm", LIP): Baseline(flip=False),
    ("hrnet", LIP): Baseline("55.83"),
    ("hrnet-ocr", LIP): Baseline("56.48"),
    ("mman", LIP): Baseline("46.81", scales=MMAN_SCALES),
    ("mman", PASCAL): Baseline("59.91", scales=MMAN_SCALES),
    **{("graphonomy", dataset): SIX_SCALES for dataset in (PASCAL, CIHP)},
    **{("graphonomy-universal", dataset): SIX_SCALES for dataset in (PASCAL, CIHP, ATR)},
    **{("grapy-ml", dataset): SIX_SCALES for dataset in (PASCAL, CIHP, ATR)},
    ("deeplabv3plus", VOC): Baseline("78.62", flip=False),
    ("pspnet", VOC): Baseline("78.52", flip=False),
}


def checkpoints(folder: Path) -> Iterator[tuple[Path, str, list[str]]]:
    """Yield the path, architecture and datasets of each published checkpoint under a folder."""
    for path in sorted(folder.rglob("*")):
        if path.name.endswith((".pth", ".pth.tar", ".pt")):
            try:
                loaded = read_network(read_checkpoint(path))
            except InputError as error:
                note(f"Skipped: {error}")
                continue
            name, classes = loaded.architecture, loaded.classes
            datasets = loaded.datasets or [DATASET_BY_CLASSES.get(classes or 0, "")]
            if name == "grapy-ml" and "pascal" in path.name.lower():
                datasets = [PASCAL]  # fine-tuning on Pascal left its other outputs out of date
            if known := [dataset for dataset in datasets if (name, dataset) in BASELINES]:
                yield path, name, known
            else:
                note(f"Skipped: {path} is a {name} whose {classes} classes fit no known dataset.")


def benchmarks_in(folder: Path) -> list[Benchmark]:
    paths = [*folder.glob("manifest.json"), *sorted(folder.glob("*/manifest.json"))]
    return [benchmark for benchmark in map(open_benchmark, paths) if benchmark.conditions]


@click.command()
@click.argument("weights", type=EXISTING_FOLDER)
@click.option(
    "--benchmarks",
    type=EXISTING_FOLDER,
    required=True,
    help="A benchmark, or a folder of benchmarks.",
)
@click.option("--out", type=OUTPUT_FOLDER, required=True, help="The folder for the results.")
@click.option("--precision", default="fp32")
@device_option
@corruptions_option
def main(weights: Path, benchmarks: Path, out: Path, **options: Any) -> None:
    """Evaluate the checkpoints in WEIGHTS, and print each clean mIoU with the published one."""
    ran = 0
    with plain_messages():
        for path, architecture, datasets in checkpoints(weights):
            fitting = [b for b in benchmarks_in(benchmarks) if b.info()["dataset"] in datasets]
            if not fitting:
                wanted = " or ".join(datasets)
                note(f"Skipped: {path} needs a benchmark of {wanted} in {benchmarks}.")
            for benchmark in fitting:
                baseline = BASELINES[architecture, benchmark.info()["dataset"]]
                name = "-".join(path.relative_to(weights).with_suffix("").parts)
                target = out / benchmark.path.name / f"{name}.h5"
                result = evaluator.run(
                    benchmark,
                    path,
                    name=name,
                    out=target,
                    flip=baseline.flip,
                    scales=baseline.scales,
                    submission=baseline.submission,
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
