"""Measure the time and memory of a build and a sliding-window run on Cityscapes-sized images.

The mock images are tiled from the LIP photographs in SOURCE.
"""

import tempfile
from functools import partial
from pathlib import Path

import click

from benchmark_builder import build
from manifests import CORRUPTIONS
from manifests.corruptions.known_answers import check_known_answers
from manifests.sources.datasets import load_dataset
from manifests.sources.splits import find_examples
from manifests.support.commands import EXISTING_FILE, EXISTING_FOLDER
from manifests.support.console import logger
from speed.building import peer_seconds
from speed.measuring import Targets, command, one_core, seconds
from speed.networks import random_network
from speed.sources import cityscapes_mock, lip_samples

CITYSCAPES_IMAGES, SEVERAL = 500, 6


@click.command(help=__doc__)
@click.argument("source", type=EXISTING_FOLDER)
@click.option(
    "--peer", type=EXISTING_FILE, required=True, help="A Python that has imagecorruptions-imaug."
)
@click.option("--images", default=16, help="Mock images for the parallel build. Use 8 per core.")
def main(source: Path, peer: Path, images: int) -> None:
    targets, logger.disabled = Targets(), True
    check_known_answers()  # fills the cache of compiled kernels
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        mock = cityscapes_mock(lip_samples(source, 200), images, scratch / "source")
        built = partial(build, "cityscapes", source=mock, limit=1, jobs=1)
        with one_core():
            # Time several images, because a build corrupts one extra image to estimate its size.
            ours = seconds(partial(built, out=scratch / "one", limit=SEVERAL)) / SEVERAL
            first = find_examples(load_dataset("cityscapes"), mock, limit=1)
            theirs = peer_seconds(peer, first, CORRUPTIONS, scratch)["build"]
        print(f"Seconds an image on one core: ours {ours:.2f}, peer {theirs:.1f}")
        targets.at_least("speed-up over the peer", theirs / ours, 10)

        out = scratch / "all"
        whole = command("benchmark_builder", "build", "cityscapes", "--source", mock, "--out", out)
        scale, size = CITYSCAPES_IMAGES / images, sum(f.stat().st_size for f in out.rglob("*.*"))
        print(
            f"{images} images on all cores: {whole.seconds:.0f} s. At that rate, Cityscapes-C "
            f"takes {whole.seconds * scale / 60:.0f} minutes and {size * scale / 1e9:.0f} GB"
        )
        targets.at_most("MB in the largest process", whole.megabytes, 1000)

        built(out=scratch / "lazy", container="on-demand")
        random_network(model := scratch / "model.safetensors", "cityscapes", small=True)
        options = "--set", "resize=native", "--set", "window=1024", "--set", "window_stride=1024"
        files = "--model", model, "--out", (result := scratch / "result.h5")
        ran = command("evaluator", "run", scratch / "lazy", *files, *options, "--severities", 3)
        command("evaluator", "report", result)
        targets.at_most("MB in a run with a small windowed network", ran.megabytes, 3000)
    targets.exit()


if __name__ == "__main__":
    main()
