"""Measuring how well two models' masks agree on clean, unlabelled photographs.

Stability alone can mislead, because a model that has collapsed to a constant mask is perfectly
stable.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from evaluator.inference.saved_predictions import masks_folder_of, read_mask
from evaluator.metrics.segmentation import Metric
from evaluator.reports.entry import Entry
from manifests.conditions import CLEAN

LEAST_AGREEMENT = 75.0  # warn if the mIoU between two models' clean masks is below this


def clean_agreement(entry: Entry, baseline: Entry) -> Iterator[str]:
    """Yield sentences that say how well a model's clean masks agree with the baseline's.

    This is for results with no labels. Nothing is yielded unless both models have the same classes,
    and their masks are saved next to their result files.
    """
    theirs, ours = _clean_masks(baseline), _clean_masks(entry)
    if not (theirs and ours and entry.dataset.classes == baseline.dataset.classes):
        return
    classes = len(baseline.dataset.classes)
    confusion = np.zeros(classes**2, np.int64)
    for files in zip(theirs, ours, strict=True):
        old, new = map(read_mask, files)
        confusion += np.bincount((classes * old.astype(int) + new).ravel(), minlength=classes**2)
    table = confusion.reshape(classes, classes)
    agreement = float(Metric("stability")(table.sum(1), table.sum(0), table.diagonal()))
    yield (
        f"On clean images the masks of {entry.label} agree with those of {baseline.label} on "
        f"{table.trace() / table.sum():.1%} of the pixels. The mIoU between the two models' "
        f"masks is {agreement:.1f}."
    )
    if agreement < LEAST_AGREEMENT:
        yield (
            "That is a large change, and stability cannot tell whether it is for the better. Look "
            "at both models' masks before you use the new one."
        )


def _clean_masks(entry: Entry) -> list[Path]:
    if entry.path is None:
        return []
    folder = masks_folder_of(entry.path) / CLEAN.name
    files = [folder / f"{image_id}.png" for image_id in entry.description.ids[: entry.images]]
    return files if all(file.is_file() for file in files) else []
