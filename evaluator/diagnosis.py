"""Warnings about counts that are valid, but look like a mistake."""

from collections.abc import Iterator

import numpy as np

from evaluator.metrics.bootstrap import FEWEST_IMAGES_OF_A_CLASS
from evaluator.metrics.segmentation import left_right_confusion
from evaluator.results import Result
from manifests.sources.datasets import builtin_datasets, load_dataset
from manifests.support.errors import first_few
from manifests.support.hashes import sha256

SWAPPED_PERCENT = 70  # a parser that cannot tell left from right at all gives 50
RENUMBERING_GAIN = 1.5


def images_by_class(result: Result) -> dict[str, int]:
    true = next(iter(result.counts.values())).true
    return dict(zip(result.classes, np.count_nonzero(true, axis=0).tolist(), strict=True))


def absent_classes(result: Result) -> list[str]:
    return [name for name, images in images_by_class(result).items() if not images]


def absent_class_warning(result: Result, rule: str) -> Iterator[str]:
    if (absent := absent_classes(result)) and rule == "zero":
        yield (
            f"No label has these classes, so each counts 0 in mIoU: {', '.join(absent)}. "
            "`report --absent-classes skip` leaves out those that are never predicted."
        )


def rare_class_warning(result: Result) -> Iterator[str]:
    if rare := [n for n, k in images_by_class(result).items() if 0 < k < FEWEST_IMAGES_OF_A_CLASS]:
        yield (
            f"The intervals are unreliable: fewer than {FEWEST_IMAGES_OF_A_CLASS} images have "
            f"{first_few(rare)}."
        )


def suspicions(result: Result) -> Iterator[str]:
    """What the predictions look like, if not like a parser's for this benchmark."""
    confusion = next(iter(result.counts.values())).confusion
    swapped = left_right_confusion(confusion, result.description.dataset.pairs)
    if swapped > SWAPPED_PERCENT:
        yield (
            f"Left and right look swapped: {swapped:.0f}% of the pixels of paired parts are on "
            "the wrong side. Check the class order, and that flipping also swaps the classes."
        )
    elif numbering := _other_numbering(result, confusion):
        yield f"The predictions look like {numbering}. Map them to this data set's classes."

    alike: dict[str, list[str]] = {}
    for name, counts in result.counts.items():
        alike.setdefault(sha256(counts.predicted.tobytes() + counts.correct.tobytes()), []).append(
            name
        )
    repeated = [" = ".join(names[:3]) for names in alike.values() if len(names) > 1]
    if repeated and result.provenance.run is None:  # `run` feeds the images itself
        yield (
            f"Some conditions have the same predictions throughout ({first_few(repeated)}). "
            "Check that the parser read each condition's own images."
        )


def _other_numbering(result: Result, confusion: np.ndarray) -> str | None:
    """Whose class ids would get far more of the foreground right."""
    foreground, ours = confusion[1:, 1:], result.classes[1:]
    bar = max(RENUMBERING_GAIN * foreground.trace(), confusion[1:].sum() / 3)
    for other in map(load_dataset, builtin_datasets()):
        theirs = enumerate(other.classes[1 : len(ours) + 1])
        if sum(foreground[ours.index(name), i] for i, name in theirs if name in ours) > bar:
            return f"{other.title} class ids"
    # A class and an id that are each other's best match.
    best = (foreground == foreground.max(0)) & (foreground == foreground.max(1, keepdims=True))
    return "class ids in another order" if foreground[best].sum() > RENUMBERING_GAIN * bar else None
