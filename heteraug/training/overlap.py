"""Detection of training images that are also in the benchmark, even under other names."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from PIL import Image

from manifests.benchmark import Benchmark
from manifests.imaging.images import read_file
from manifests.sources.survey import SourceImage
from manifests.support.parallel import in_blocks, run_tasks

# Coarse thumbnails find candidates, and fine ones confirm them. Recompressing or resizing an image
# changes its thumbnails' grey levels by less than these tolerances.
COARSE_SIDE, COARSE_LEVELS = 12, 3.5
FINE_SIDE, FINE_LEVELS = 64, 12
IMAGES_IN_A_TASK = 256


def copies_in_benchmark(
    files: Sequence[SourceImage], benchmark: Benchmark, jobs: int | None
) -> dict[str, str]:
    """Map the id of each training image that is also in the benchmark to its id in the benchmark.

    Images are compared by grey thumbnails, so a resized, recompressed or mirrored copy is found.
    """
    from scipy.spatial import KDTree

    def thumbnails(pixels_of: Callable[[Any], np.ndarray], items: Sequence[Any]) -> np.ndarray:
        blocks = in_blocks(items, IMAGES_IN_A_TASK)
        task = partial(_coarse_thumbnails, pixels_of)
        return np.concatenate(
            list(run_tasks(task, blocks, "Looking for test images", jobs=jobs, steps=len))
        )

    tested = KDTree(thumbnails(benchmark.image, benchmark.ids).reshape(len(benchmark.ids), -1))
    trained = thumbnails(_pixels_of, files)
    copies = {}
    for direction in (1, -1):
        points = trained[..., ::direction].reshape(len(files), -1)
        distances, places = tested.query(points, p=np.inf, distance_upper_bound=COARSE_LEVELS)
        for row in np.flatnonzero(np.isfinite(distances)).tolist():
            image_id = benchmark.ids[places[row]]
            if _are_alike(_pixels_of(files[row])[:, ::direction], benchmark.image(image_id)):
                copies[files[row].example.id] = image_id
    return copies


def _are_alike(first: np.ndarray, second: np.ndarray) -> bool:
    """Return whether two images match at every pixel of their fine thumbnails.

    The largest difference decides, because two frames from a fixed camera may differ only in a
    small subject.
    """
    side = max(
        1, min(FINE_SIDE, *(length // 3 for length in (*first.shape[:2], *second.shape[:2])))
    )
    return bool(abs(_thumbnail(first, side) - _thumbnail(second, side)).max() <= FINE_LEVELS)


def _pixels_of(file: SourceImage) -> np.ndarray:
    return file.image(read_file(file.example.image))


def _coarse_thumbnails(pixels_of: Callable[[Any], np.ndarray], items: Sequence[Any]) -> np.ndarray:
    return np.array([_thumbnail(pixels_of(item), COARSE_SIDE) for item in items])


def _thumbnail(pixels: np.ndarray, side: int) -> np.ndarray:
    grey = Image.fromarray(pixels).convert("L")
    return np.array(grey.resize((side, side), Image.Resampling.BILINEAR), np.int16)
