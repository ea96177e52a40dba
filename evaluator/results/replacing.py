"""The rule for replacing a result file: nothing that the old result has may be lost."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from evaluator.results.data import ResultData
from evaluator.results.provenance import Provenance
from evaluator.sampling import FULL_SAMPLE, Samples
from manifests.support.errors import InputError, advice, first_few

# Rounding on a GPU is not reproducible, so two runs of one model may differ in a few pixels. These
# are the fractions of pixels that may differ in a whole condition, and in a single mask.
CONDITION_TOLERANCE = 1e-4
MASK_TOLERANCE = 1e-3


def are_same_masks(first: np.ndarray, second: np.ndarray) -> bool:
    """Tell whether two masks are equal, apart from the few pixels that GPU rounding may change."""
    return first.shape == second.shape and (first != second).mean() <= MASK_TOLERANCE


class Coverage(NamedTuple):
    """A summary of what a result covers: its benchmark, model, conditions, measures and images.

    For a new result it is known before anything is counted, so a run can be refused early.
    """

    benchmark: str
    provenance: Provenance
    measures: Mapping[str, Collection[str]]  # the measures' names, by condition or attack
    images: int
    samples: Samples

    @classmethod
    def of(cls, result: ResultData) -> "Coverage":
        """Return the coverage of an existing result."""
        return cls(
            result.benchmark, result.provenance, result.measures, result.images, result.samples
        )


def check_replaceable(out: Path, earlier: ResultData, new: Coverage) -> None:
    """Raise `InputError` unless a new result may replace `earlier`, the result stored in `out`.

    The new result must be of the same model and benchmark, and must cover at least as much.
    """
    theirs, ours = earlier.provenance, new.provenance
    is_same_run = theirs.run and ours.run and theirs.run.key == ours.run.key
    whose = f"{out} holds the result of {theirs.name}"
    if earlier.benchmark != new.benchmark:
        cause = f"{whose} on another benchmark, {earlier.benchmark}"
    elif theirs.name != ours.name and not is_same_run:
        cause = f"{whose}, but the new result is named {ours.name}"
    elif theirs.run and ours.run and (not is_same_run or theirs.run.has_other_weights(ours.run)):
        cause = (
            f"{whose}, from other weights or settings. To keep both results in one folder, give "
            "each its own --name"
        )
    elif new.images < earlier.images:
        cause = f"{whose} on more images"
    elif any(
        sample * new.images < earlier.samples.get(name, FULL_SAMPLE) * earlier.images
        for name, sample in new.samples.items()
        if name in earlier.arrays
    ):
        cause = f"{whose} on more images of a condition than this sample has"
    elif lost := [name for name in earlier.arrays if name not in new.measures]:
        cause = f"{whose}, with conditions or attacks that this one lacks ({first_few(lost)})"
    elif lost := sorted(
        {key for name, own in earlier.measures.items() for key in own.keys() - new.measures[name]}
    ):
        cause = f"{whose}, with measures that this one lacks ({', '.join(lost)})"
    elif lost := list(ours.declared.omitted_declarations(theirs.declared)):
        cause = f"{whose}, which declares {', '.join(lost)}, but the new submission does not"
    elif theirs.run and not ours.run:
        cause = f"{whose}, with a record of its run that a result scored from masks would lose"
    else:
        return
    raise _refusal(cause)


def check_same_counts(out: Path, earlier: ResultData, new: ResultData, remark: str = "") -> None:
    """Raise `InputError` if two results have different counts on the images that both cover.

    Saved masks and Python functions have no identifying hash, so only their counts can show whether
    the model is the same. Differences within `CONDITION_TOLERANCE` are allowed.
    """
    for name in earlier.arrays.keys() & new.arrays.keys():
        rows = earlier.rows(name), new.rows(name)
        _, theirs, ours = np.intersect1d(*rows, assume_unique=True, return_indices=True)
        before, now = earlier.arrays[name], new.arrays[name]
        changed = max(
            np.abs(before[key][theirs].astype(np.int64) - now[key][ours]).sum()
            for key in ("predicted", "correct")
        )
        if changed > CONDITION_TOLERANCE * now["true"][ours].sum():
            cause = f"{out} holds another result of {earlier.name}, with other scores"
            raise _refusal(cause, remark)


def _refusal(cause: str, remark: str = "") -> InputError:
    replace = advice("pass --overwrite to replace it", "remove that file")
    return InputError(f"{cause}. Choose another --out, or {replace}.{remark}")
