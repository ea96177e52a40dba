"""Time the image loader of `evaluator run` on one core, for stored and on-demand benchmarks.

Loading on demand is compared with its unavoidable work: corrupting, JPEG encoding and decoding.
"""

import tempfile
from pathlib import Path

import click
import numpy as np

from benchmark_builder import build, corrupt
from evaluator.inference.batches import BatchReader, plan_batches
from evaluator.plan import Plan
from manifests import CONDITIONS, Benchmark
from manifests.imaging.jpeg import decode_built_image, encode_jpeg
from manifests.support.commands import EXISTING_FOLDER
from manifests.support.console import logger
from speed.measuring import (
    Targets,
    alternating,
    median_ratio,
    one_core,
)

ROUNDS, BATCH = 3, 16


def load(bench: Benchmark) -> None:
    plan, read = Plan.whole(map(str, bench.conditions), range(len(bench.ids))), BatchReader(bench)
    for batch in plan_batches(bench, plan, {}, lambda *_: BATCH):
        read(batch)


def floor(images: dict[str, np.ndarray]) -> None:
    """Corrupt, encode and decode every image, which is the least that on-demand loading must do.

    The JPEG corruption already encodes and decodes, so it is not encoded again.
    """
    for image_id, image in images.items():
        for condition in CONDITIONS[1:]:
            pixels = corrupt(image, *condition, image_id=image_id)
            if condition.corruption != "jpeg_compression":
                decode_built_image(encode_jpeg(pixels, 95), image_id)


@click.command(help=__doc__)
@click.argument("source", type=EXISTING_FOLDER)
@click.option("--limit", default=30, help="Images of LIP to use.")
def main(source: Path, limit: int) -> None:
    targets, logger.disabled = Targets(), True
    with tempfile.TemporaryDirectory() as name:
        stored = build("lip", source=source, out=Path(name, "stored"), limit=limit)
        lazy = build(
            "lip", source=source, out=Path(name, "lazy"), limit=limit, container="on-demand"
        )
        assert stored and lazy
        images = {image_id: stored.image(image_id) for image_id in stored.ids}
        with one_core():
            times = alternating(
                ROUNDS,
                stored=lambda: load(stored),
                on_demand=lambda: load(lazy),
                floor=lambda: floor(images),
            )
    each = 1000 / (len(images) * len(CONDITIONS))
    print("ms per image:", *(f"{key} {each * np.median(t):.2f}" for key, t in times.items()))
    above = median_ratio(times["on_demand"], times["floor"])
    targets.at_most("time on demand, relative to corrupting, encoding and decoding", above, 1.2)
    targets.exit()


if __name__ == "__main__":
    main()
