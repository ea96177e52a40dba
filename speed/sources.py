"""Sources of any size, made of links to a few real files."""

import itertools
from collections.abc import Sequence
from pathlib import Path

from manifests.sources.datasets import load_dataset
from manifests.sources.splits import Sample, find_samples


def lip_samples(source: Path, limit: int | None = None) -> list[Sample]:
    return find_samples(load_dataset("lip"), source, limit=limit)


def repeated_source(samples: Sequence[Sample], count: int, folder: Path) -> Path:
    """`count` ids in LIP's flat layout. Each id has its own random corruptions."""
    ids = [f"{index:05}" for index in range(count)]
    for kind, files in (("val_images", "image"), ("val_segmentations", "label")):
        (folder / kind).mkdir(parents=True)
        for image_id, sample in zip(ids, itertools.cycle(samples)):
            file = getattr(sample, files).absolute()
            (folder / kind / (image_id + file.suffix)).symlink_to(file)
    (folder / "val_id.txt").write_text("\n".join(ids))
    return folder
