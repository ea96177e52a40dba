"""The one rule for writing over a result: nothing that it holds may be lost."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from evaluator.results.data import ResultData
from evaluator.results.provenance import Provenance
from evaluator.sampling import WHOLE, Samples
from manifests.support.errors import InputError, advice, first_few

# A GPU need not repeat its rounding. So when one model runs again, these fractions of the pixels
# may change: of a whole condition's, and of one mask's.
CONDITION_TOLERANCE = 1e-4
MASK_TOLERANCE = 1e-3


def are_same_masks(first: np.ndarray, second: np.ndarray) -> bool:
    """Tell whether two masks differ by no more than two runs of one model may."""
    return first.shape == second.shape and (first != second).mean() <= MASK_TOLERANCE


class Coverage(NamedTuple):
    """What a result covers. For a new result, this is known before anything is counted."""

    benchmark: str
    provenance: Provenance
    measures: Mapping[str, Collection[str]]  # their names, for each condition and attack
    images: int
    samples: Samples

    @classmethod
    def of(cls, result: ResultData) -> "Coverage":
        return cls(
            result.benchmark, result.provenance, result.measures, result.images, result.samples
        )


def check_replaceable(out: Path, earlier: ResultData, new: Coverage) -> None:
    """Refuse a new result that is another model's, or covers less than the earlier one in `out`."""
    theirs, ours = earlier.provenance, new.provenance
    is_same_run = theirs.run and ours.run and theirs.run.key == ours.run.key
    whose = f"{out} holds the result of {theirs.name}"
    if earlier.benchmark != new.benchmark:
        cause = f"{whose} on another benchmark, {earlier.benchmark}"
    elif theirs.name != ours.name and not is_same_run:
        cause = f"{whose}, and this one is named {ours.name}"
    elif theirs.run and ours.run and (not is_same_run or theirs.run.has_other_weights(ours.run)):
        cause = f"{whose}, from other weights or settings. In a folder, each needs its own --name"
    elif new.images < earlier.images:
        cause = f"{whose} on more images"
    elif any(
        sample * new.images < earlier.samples.get(name, WHOLE) * earlier.images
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
    elif lost := list(ours.declared.left_out_of(theirs.declared)):
        cause = f"{whose}, which declares {', '.join(lost)}, and this one's submission does not"
    elif theirs.run and not ours.run:
        cause = f"{whose}, with a record of its run that masks do not have"
    else:
        return
    raise _refusal(cause)


def check_same_counts(out: Path, earlier: ResultData, new: ResultData, remark: str = "") -> None:
    """Refuse a finished result that differs from the earlier one on an image that both have.

    No hash identifies masks or a function, so only their counts show whether the model is the same.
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
