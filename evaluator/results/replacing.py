"""The one rule for writing over a result: nothing that it holds may be lost."""

from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np

from evaluator.metrics.counts import Counts
from evaluator.results import storage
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


def check_replaceable(
    out: Path,
    benchmark: str,
    provenance: Provenance,
    measures: Mapping[str, Collection[str]],
    images: int,
    samples: Samples,
) -> None:
    """Refuse, before any work, a new result that is another model's or covers less than `out`.

    `measures` names those of the new result, in each of its conditions and attacks.
    """
    if (contents := _contents(out)) is None:
        return
    earlier, arrays, _ = contents
    theirs, ours = earlier.provenance, provenance
    is_same_run = theirs.run and ours.run and theirs.run.key == ours.run.key
    whose = f"{out} holds the result of {theirs.name}"
    if earlier.description.id != benchmark:
        cause = f"{whose} on another benchmark, {earlier.description.id}"
    elif theirs.name != ours.name and not is_same_run:
        cause = f"{whose}, and this one is named {ours.name}"
    elif theirs.run and ours.run and (not is_same_run or theirs.run.has_other_weights(ours.run)):
        cause = f"{whose}, from other weights or settings. In a folder, each needs its own --name"
    elif images < earlier.images:
        cause = f"{whose} on more images"
    elif any(
        sample * images < earlier.samples.get(name, WHOLE) * earlier.images
        for name, sample in samples.items()
        if name in earlier.groups
    ):
        cause = f"{whose} on more images of a condition than this sample has"
    elif lost := [name for name in earlier.groups if name not in measures]:
        cause = f"{whose}, with conditions or attacks that this one lacks ({first_few(lost)})"
    elif lost := sorted(
        {key for name in arrays for key in arrays[name].keys() - {*Counts._fields, *measures[name]}}
    ):
        cause = f"{whose}, with measures that this one lacks ({', '.join(lost)})"
    elif lost := list(ours.declared.left_out_of(theirs.declared)):
        cause = f"{whose}, which declares {', '.join(lost)}, and this one's submission does not"
    elif theirs.run and not ours.run:
        cause = f"{whose}, with a record of its run that masks do not have"
    else:
        return
    raise _refusal(cause)


def check_same_counts(out: Path, new: storage.Contents, remark: str = "") -> None:
    """Refuse a finished result that differs from the one in `out` on an image that both have.

    No hash identifies masks or a function, so only their counts show whether the model is the same.
    """
    if (earlier := _contents(out)) is None:
        return
    for name in earlier.arrays.keys() & new.arrays.keys():
        rows = earlier.header.rows(name), new.header.rows(name)
        _, theirs, ours = np.intersect1d(*rows, assume_unique=True, return_indices=True)
        before, now = earlier.arrays[name], new.arrays[name]
        changed = max(
            np.abs(before[key][theirs].astype(np.int64) - now[key][ours]).sum()
            for key in ("predicted", "correct")
        )
        if changed > CONDITION_TOLERANCE * now["true"][ours].sum():
            whose = earlier.header.provenance.name
            raise _refusal(f"{out} holds another result of {whose}, with other scores", remark)


def _contents(out: Path) -> storage.Contents | None:
    """A damaged or absent file holds nothing that could be lost."""
    try:
        return storage.read(out)
    except InputError:
        return None


def _refusal(cause: str, remark: str = "") -> InputError:
    replace = advice("pass --overwrite to replace it", "remove that file")
    return InputError(f"{cause}. Choose another --out, or {replace}.{remark}")
