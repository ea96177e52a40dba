"""The last step of `score` and `run`, and what they and reports say of absent and rare classes."""

import math
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from evaluator.results.doubts import find_doubts
from evaluator.results.result import Result, write_result
from evaluator.sampling import WHOLE, Deal
from manifests.support.console import note
from manifests.support.errors import warn

PAIRS_FOR_A_VERDICT = 400  # 25 for each corruption


def images_by_class(result: Result) -> dict[str, int]:
    images = np.count_nonzero(next(iter(result.counts.values())).true, axis=0)
    return dict(zip(result.description.dataset.classes, images.tolist(), strict=True))


def absent_class_warning(images: dict[str, int]) -> Iterator[str]:
    if absent := [name for name, count in images.items() if not count]:
        yield (
            f"No label has these classes, so each counts 0 in mIoU: {', '.join(absent)}. "
            "`report --absent-classes skip` leaves out those that are never predicted."
        )


def warn_of_small_sample(deal: Deal, conditions: Iterable[str], sample: int) -> None:
    if empty := [name for name in conditions if not deal.rows(name, sample).size]:
        warn(
            f"A sample of {sample} from {deal.images:,} images gives none to {len(empty)} of the "
            f"conditions, so the result is partial. A sample of {deal.smallest_sample} reaches all."
        )


def note_rough_sample(images: int, sample: int) -> None:
    """On photographs, whose report says which corruption hurts most."""
    enough = min(math.ceil(PAIRS_FOR_A_VERDICT / images), WHOLE)
    if sample < enough:
        note(
            f"A sample of {sample} from {images:,} photographs gives a rough mean. To tell what "
            f"hurts most, run it again with --sample {enough}, which adds the rest."
        )


def store_and_warn(result: Result, out: Path | None) -> None:
    """Store a new result, and warn of whatever looks wrong in it."""
    if out is not None:
        write_result(result, out)
        if out.suffix != ".h5":
            warn(f"{out} is an HDF5 file, and is found in a folder only if it ends in .h5.")
    for doubt in find_doubts(result):
        warn(doubt.text)
    if result.description.dataset.has_labels:
        for message in absent_class_warning(images_by_class(result)):
            warn(message)
