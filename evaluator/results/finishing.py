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
    """Yield a warning for the rule `zero`, if the labels lack some classes."""
    if absent := [name for name, count in images.items() if not count]:
        yield f"No label has these classes, so each counts 0 in mIoU: {', '.join(absent)}."


def advise_on_sample(
    deal: Deal, conditions: Iterable[str], sample: int, *, wants_verdict: bool = False
) -> None:
    """Recommend one larger sample, if this one leaves conditions empty or is too rough.

    With `wants_verdict`, the sample must be large enough to tell which corruption hurts most.
    """
    pairs = PAIRS_FOR_A_VERDICT if wants_verdict else WHOLE
    enough = min(math.ceil(pairs / deal.images), WHOLE)
    opening = f"A sample of {sample} from {deal.images:,} images"
    aim = "To tell what hurts most" if wants_verdict else "To reach them all"
    remedy = f"{aim}, repeat the command with --sample {enough}."
    if empty := [name for name in conditions if not deal.rows(name, sample).size]:
        warn(
            f"{opening} gives none to {len(empty)} of the conditions, so the result is partial. "
            + remedy
        )
    elif wants_verdict and sample < enough:
        note(f"{opening} gives a rough mean. {remedy}")


def store_and_warn(result: Result, out: Path | None) -> None:
    """Store a new result, and warn of whatever looks wrong in it."""
    if out is not None:
        write_result(result, out)
        if out.suffix != ".h5":
            warn(f"{out} is an HDF5 file, and is found in a folder only if it ends in .h5.")
    for doubt in find_doubts(result):
        was_shown = result.provenance.run and doubt.text in result.provenance.warnings  # on loading
        if not was_shown:
            warn(doubt.text)
    absent = [name for name, images in images_by_class(result).items() if not images]
    if absent and result.description.dataset.has_labels:
        note(f"No label has these classes, so the means leave them out: {', '.join(absent)}.")
