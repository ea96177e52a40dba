"""Mock datasets of any size for the timing scripts, made from a few real files or drawn figures."""

import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from benchmark_builder import build
from examples.synthetic_figures import draw_figure
from manifests import Benchmark
from manifests.sources.datasets import load_dataset
from manifests.sources.splits import Example, find_examples

CITYSCAPES_IDS = (7, 8, 11, 12, 13, 17, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 31, 32, 33)
TILE = 256
IMAGE_SIZE = (230, 305)  # has the mean area of LIP's images


def lip_samples(source: Path, limit: int | None = None) -> list[Example]:
    return find_examples(load_dataset("lip"), source, limit=limit)


def repeated_source(examples: Sequence[Example], count: int, folder: Path) -> Path:
    """Make a dataset of `count` images in LIP's flat layout, from repeated links to examples.

    Each link has its own id, and therefore gets its own random corruptions.
    """
    ids = [f"{index:05}" for index in range(count)]
    for kind, files in (("val_images", "image"), ("val_segmentations", "label")):
        (folder / kind).mkdir(parents=True)
        for image_id, example in zip(ids, itertools.cycle(examples)):
            file = getattr(example, files).absolute()
            (folder / kind / (image_id + file.suffix)).symlink_to(file)
    (folder / "val_id.txt").write_text("\n".join(ids))
    return folder


def cityscapes_mock(examples: Sequence[Example], count: int, folder: Path) -> Path:
    """Write a mock Cityscapes dataset by tiling photographs and their labels to 2048 × 1024."""
    stored = np.zeros(256, np.uint8)
    stored[: len(CITYSCAPES_IDS)] = CITYSCAPES_IDS
    tiles = itertools.cycle(examples)
    for index in range(count):
        image, label = Image.new("RGB", (2048, 1024)), Image.new("L", (2048, 1024))
        for corner in itertools.product(range(0, 2048, TILE), range(0, 1024, TILE)):
            example = next(tiles)
            image.paste(Image.open(example.image).resize((TILE, TILE)), corner)
            ids = Image.fromarray(stored[np.asarray(Image.open(example.label))])
            label.paste(ids.resize((TILE, TILE), Image.Resampling.NEAREST), corner)
        for picture, name in [
            (image, f"leftImg8bit/val/mock/mock_{index:06}_000019_leftImg8bit.png"),
            (label, f"gtFine/val/mock/mock_{index:06}_000019_gtFine_labelIds.png"),
        ]:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            picture.save(folder / name, compress_level=1)
    return folder


def synthetic_benchmark(count: int, folder: Path) -> Benchmark:
    """Build an on-demand benchmark of drawn figures, which are of the size of LIP's images."""
    ids = [f"{index:04}" for index in range(count)]
    for index, image_id in enumerate(ids):
        names = f"val_images/{image_id}.jpg", f"val_segmentations/{image_id}.png"
        for name, pixels in zip(names, draw_figure(index), strict=True):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).resize(IMAGE_SIZE, Image.Resampling.NEAREST).save(folder / name)
    (folder / "val_id.txt").write_text("\n".join(ids))
    bench = build("lip", source=folder, out=folder.with_name("bench"), container="on-demand")
    assert bench is not None
    return bench
