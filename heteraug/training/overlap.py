"""Find the training images that are also in the benchmark, whatever their names."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from PIL import Image

from manifests.benchmark import Benchmark
from manifests.imaging.images import read_file
from manifests.sources.survey import Surveyed
from manifests.support.parallel import in_blocks, run_tasks

THUMBNAIL_SIDE = 12
# Saving a picture again or resizing it moves a thumbnail's grey levels by less than this.
LEVELS_OF_A_COPY = 3.5
IMAGES_IN_A_TASK = 256


def copies_in_benchmark(
    files: Sequence[Surveyed], benchmark: Benchmark, jobs: int | None
) -> dict[str, str]:
    """Return the id of each training image that the benchmark has too, with its id there.

    Images are compared by small grey thumbnails, so a resized or recompressed copy is found too.
    """
    from scipy.spatial import KDTree

    def thumbnails(of: Callable[[Any], np.ndarray], items: Sequence[Any]) -> np.ndarray:
        blocks = in_blocks(items, IMAGES_IN_A_TASK)
        made = run_tasks(partial(_thumbnails, of), blocks, "Comparing", jobs=jobs, steps=len)
        return np.concatenate(list(made))

    tested = KDTree(thumbnails(benchmark.image, benchmark.ids))
    distances, places = tested.query(
        thumbnails(_pixels_of, files), p=np.inf, distance_upper_bound=LEVELS_OF_A_COPY
    )
    found = zip(files, distances, places, strict=True)
    return {file.sample.id: benchmark.ids[at] for file, gap, at in found if np.isfinite(gap)}


def _pixels_of(file: Surveyed) -> np.ndarray:
    return file.image(read_file(file.sample.image))


def _thumbnails(pixels_of: Callable[[Any], np.ndarray], items: Sequence[Any]) -> np.ndarray:
    """Return uint8 (image, THUMBNAIL_SIDE²)."""
    size = THUMBNAIL_SIDE, THUMBNAIL_SIDE
    greys = (Image.fromarray(pixels_of(item)).convert("L") for item in items)
    small = [np.array(grey.resize(size, Image.Resampling.BILINEAR)) for grey in greys]
    return np.reshape(small, (len(items), -1))
