"""Time `evaluator score` against a typical scoring loop, on the label maps in LABELS.

It then measures time and memory at the sizes of LIP-C and ADE20K-C.
"""

import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path

import click
import numpy as np
from PIL import Image

import evaluator
from benchmark_builder import build
from manifests import CONDITIONS, Benchmark
from manifests.sources.splits import Example
from manifests.support.commands import EXISTING_FOLDER
from manifests.support.console import logger
from speed.measuring import (
    Targets,
    alternating,
    command,
    median_ratio,
    one_core,
)
from speed.sources import repeated_source

CLASSES, MANY_CLASSES, FULL_SIZE, MOST_MAPS = 20, 150, 10_000, 200


def write_maps(labels: Path, folder: Path) -> Iterator[Example]:
    """For each label, write a blank image and 81 predictions made by shifting the label."""
    random = np.random.RandomState(0)
    for index, file in enumerate(sorted(labels.glob("*.png"))[:MOST_MAPS]):
        label, home = np.asarray(Image.open(file)), folder / str(index)
        home.mkdir(parents=True)
        Image.new("RGB", label.shape[::-1]).save(home / "image.jpg")
        for condition in CONDITIONS:
            mask = np.roll(label * (label < CLASSES), random.randint(-12, 13, 2), (0, 1))
            Image.fromarray(mask).save(home / f"{condition}.png")
        yield Example(str(index), home / "image.jpg", file)


def write_job(
    examples: list[Example], count: int, folder: Path, dataset: str | Path = "lip"
) -> tuple[Benchmark, Path]:
    source = repeated_source(examples, count, folder / "source")
    bench = build(dataset, source=source, out=folder / "bench", labels_only=True)
    assert bench is not None
    for condition in CONDITIONS:
        (home := folder / "masks" / condition.name).mkdir(parents=True)
        for index, image_id in enumerate(bench.ids):
            original = examples[index % len(examples)].image.with_name(f"{condition}.png")
            (home / f"{image_id}.png").hardlink_to(original)
    return bench, folder / "masks"


def usual_scorer(bench: Benchmark, masks: Path) -> np.ndarray:
    confusion = np.zeros((len(CONDITIONS), CLASSES**2), np.int64)
    for cells, condition in zip(confusion, CONDITIONS, strict=True):
        for image_id in bench.ids:
            label = np.asarray(
                Image.open(f"{bench.path}/val_segmentations/{image_id}.png"), np.int32
            )
            mask = np.asarray(Image.open(f"{masks}/{condition}/{image_id}.png"), np.int32)
            kept = label != 255
            cells += np.bincount(label[kept] * CLASSES + mask[kept], minlength=CLASSES**2)
    return confusion


def decode_only(bench: Benchmark, masks: Path) -> None:
    for condition in CONDITIONS:
        for image_id in bench.ids:
            np.asarray(Image.open(f"{masks}/{condition}/{image_id}.png"))


def side_by_side(bench: Benchmark, masks: Path, targets: Targets) -> None:
    counts = evaluator.score(bench, masks).counts.values()
    assert np.array_equal([c.confusion.ravel() for c in counts], usual_scorer(bench, masks))
    with one_core():
        times = alternating(
            3,
            ours=lambda: evaluator.score(bench, masks, jobs=1),
            usual=lambda: usual_scorer(bench, masks),
            decoding=lambda: decode_only(bench, masks),
        )
    files = len(bench.ids) * len(CONDITIONS)
    print(
        f"{files:,} masks; ms each:",
        *(f"{k} {1000 * np.median(v) / files:.3f}" for k, v in times.items()),
    )
    targets.at_least(
        "speed-up over the usual scorer", median_ratio(times["usual"], times["ours"]), 3
    )
    targets.at_most(
        "time relative to decoding alone", median_ratio(times["ours"], times["decoding"]), 1.3
    )


def at_full_size(bench: Benchmark, masks: Path, targets: Targets) -> None:
    out = masks.with_name("result.h5")
    scored = command("evaluator", "score", bench.path, masks, "--out", out)
    print(f"{FULL_SIZE:,} × {len(CONDITIONS)} masks on all cores: {scored.seconds:.0f} s")
    targets.at_most("MB in the largest process", scored.megabytes, 1000)
    targets.at_most("MB stored", out.stat().st_size / 1e6, 50)


def with_many_classes(examples: list[Example], folder: Path, targets: Targets) -> None:
    """Measure memory at ADE20K-C's size. Each map's class ids are offset, so that all 150 occur."""
    moved = []
    for index, example in enumerate(examples):
        (home := folder / "maps" / example.id).mkdir(parents=True)
        for file in [example.label, *example.image.parent.glob("*.png")]:
            ids = np.asarray(Image.open(file)).astype(int) + 7 * index
            Image.fromarray((ids % MANY_CLASSES).astype(np.uint8)).save(home / file.name)
        (home / "image.jpg").symlink_to(example.image)
        moved.append(Example(example.id, home / "image.jpg", home / example.label.name))
    names = [f"class {index}" for index in range(MANY_CLASSES)]
    definition = folder / "many.toml"
    definition.write_text(f'extends = "lip"\nname = "many"\nleft_right = []\nclasses = {names}\n')
    bench, masks = write_job(moved, 2000, folder, definition)
    out = folder / "result.h5"
    scored = command("evaluator", "score", bench.path, masks, "--out", out)
    reported = command("evaluator", "report", out, "--table", "summary", "--table", "classes")
    targets.at_most(f"MB to score {MANY_CLASSES} classes on 2,000 images", scored.megabytes, 2000)
    targets.at_most("MB to report them", reported.megabytes, 2000)


@click.command(help=__doc__)
@click.argument("labels", type=EXISTING_FOLDER)
@click.option("--quick", is_flag=True, help="Skip the runs at the sizes of LIP-C and ADE20K-C.")
def main(labels: Path, quick: bool) -> None:
    targets, logger.disabled = Targets(), True
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as name:
        examples = list(write_maps(labels, Path(name, "maps")))
        side_by_side(*write_job(examples, len(examples), Path(name, "small")), targets)
        if not quick:
            at_full_size(*write_job(examples, FULL_SIZE, Path(name, "full")), targets)
            with_many_classes(examples, Path(name, "many"), targets)
    targets.exit()


if __name__ == "__main__":
    main()
