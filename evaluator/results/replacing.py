"""The one rule for writing over a result: nothing that it holds may be lost."""

from collections.abc import Collection, Mapping
from pathlib import Path

from evaluator.metrics.counts import Counts
from evaluator.results import storage
from evaluator.results.provenance import Provenance
from evaluator.sampling import WHOLE, Samples
from manifests.support.console import note
from manifests.support.errors import InputError, first_few


def check_replaceable(
    out: Path,
    benchmark: str,
    provenance: Provenance,
    measures: Mapping[str, Collection[str]],
    images: int,
    samples: Samples,
    *,
    other_runs_too: bool = True,
) -> None:
    """Refuse unless the new result is the same model's, and has all that the one in `out` has.

    `measures` has the names of those in each of its conditions and attacks. A damaged or absent
    file holds nothing. With `other_runs_too`, the same name will do to show that it is the same
    model.
    """
    try:
        earlier, arrays, _ = storage.read(out)
    except InputError:
        return
    theirs = earlier.provenance
    is_same_run = theirs.run and provenance.run and theirs.run.key == provenance.run.key
    whose = f"{out} holds the result of {theirs.name}"
    if earlier.description.id != benchmark:
        cause = f"{whose} on another benchmark, {earlier.description.id}"
    elif theirs.name != provenance.name and not is_same_run:
        cause = f"{whose}, and this one is named {provenance.name}"
    elif not is_same_run and not other_runs_too:
        raise InputError(f"{whose}, from other weights or settings. Choose a --name for this one.")
    elif images < earlier.images:
        cause = f"{whose} on more images"
    elif any(
        sample * images < earlier.samples.get(name, WHOLE) * earlier.images
        for name, sample in samples.items()
        if name in earlier.groups
    ):
        cause = f"{whose} on more images of a condition than this sample has"
    elif lost := [name for name in earlier.groups if name not in measures]:
        other = "" if is_same_run else " from other weights or settings"
        cause = (
            f"{whose}{other}, with conditions or attacks that this one lacks ({first_few(lost)})"
        )
    elif lost := sorted(
        {key for name in arrays for key in arrays[name].keys() - {*Counts._fields, *measures[name]}}
    ):
        raise InputError(
            f"{whose}, with measures that this one lacks ({', '.join(lost)}). Count them too, "
            "with --measures, or choose another --out."
        )
    elif lost := list(provenance.declared.left_out_of(theirs.declared)):
        cause = f"{whose}, which declares {', '.join(lost)}, and this one's submission does not"
    elif theirs.run and not provenance.run:
        cause = f"{whose}, with a record of its run that masks do not have"
    else:
        note(f"{whose}, which will be replaced.")
        return
    raise InputError(f"{cause}. Choose another --out, or remove that file.")
