"""Sanity checks that find results whose counts are valid but suggest a mistake.

A failed check is called a doubt. The checks need only the result, and not its benchmark or model.
"""

import functools
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from evaluator.metrics.segmentation import Metric, left_right_confusion
from evaluator.results.data import ResultData
from evaluator.results.totals import scores_of
from manifests.conditions import CLEAN, CORRUPTIONS, SEVERITIES, Condition, at_severities
from manifests.sources.datasets import Dataset, load_dataset
from manifests.support.errors import first_few
from manifests.support.hashes import sha256

SWAPPED_PERCENT = 70  # a parser that cannot tell left from right at all gives 50
FOUND_FRACTION = 0.2  # sides are checked only if this much of the left/right parts' area is found
EXCHANGED_FRACTION = 0.8  # of a class's pixels, predicted as one other class
RENUMBERING_GAIN = 1.5  # other class ids are suspected if they multiply the correct pixels by this
OTHER_NUMBERINGS = ("atr", "lip", "pascal-person-part", "voc2012")
# One condition is easier than another if its mIoU is this much higher, and most images agree.
CLEAR_GAIN = 1.05
SLIGHT_GAIN = 1.02
AGREEING_FRACTION = 2 / 3
MANY_CONDITIONS = 10
FEWEST_COMMON_IMAGES = 20  # two sampled conditions are compared only if they share this many images
LEAST_MIOU = 15  # below this mIoU, a model may score higher on a harder condition by chance
# Saturate does not get steadily harder: its first severities remove colour, and later ones add it.
UNORDERED = ("saturate",)
# These conditions only scale the saturation, so they leave a greyscale image unchanged.
SAME_ON_GREY = ("saturate_1", "saturate_2", "saturate_3")
# A parser is suspiciously unharmed if its mIoU at severity 5 is above both of these fractions: the
# first of its mIoU at severity 1, and the second of its clean mIoU.
UNHARMED_FRACTION = 0.97
UNHARMED_FRACTION_OF_CLEAN = 0.9
CONSTANT_FRACTION = 0.995  # masks count as constant if one class has more of the pixels than this
OLD_BOUNDARIES = (
    "Release 0.3.0 counted its Boundary IoU, which is too low if the labels have ignored pixels. "
    "Repeat the command that made the result to count it again."
)


class Doubt(NamedTuple):
    """A warning about a result: either a failed sanity check, or a warning stored in its file."""

    text: str
    bars_ranking: bool = False  # whether it keeps the result from being ranked
    is_warning: bool = False  # true for a stored warning, and false for a failed sanity check


def find_doubts(result: ResultData) -> list[Doubt]:
    """Return the sanity checks that a result's counts fail, and then the warnings stored in it."""
    stored = [*result.description.warnings, *result.provenance.warnings]
    stored += [OLD_BOUNDARIES] if result.old_boundaries else []
    return [*_doubts_of_counts(result), *(Doubt(text, is_warning=True) for text in stored)]


def _doubts_of_counts(result: ResultData) -> list[Doubt]:
    if not result.dataset.has_labels:
        return list(_empty_or_constant(result))
    doubts = list(_wrong_classes(result))
    if result.provenance.run is None:  # `run` loads the images itself, so it cannot mix them up
        doubts += _repeated_masks(result)
    if result.provenance.run is None or result.description.settings is None:
        doubts += _misplaced_folders(result)
    return doubts


def _empty_or_constant(result: ResultData) -> Iterator[Doubt]:
    """Detect masks that are empty or ignore the image, which would get a perfect stability."""
    clean = result.counts[CLEAN.name]
    shares = clean.totals[0] / clean.totals[0].sum()
    empty = np.count_nonzero(clean.true[:, 0] > CONSTANT_FRACTION * clean.true.sum(1))
    harshest = [counts for name, counts in result.counts.items() if name.endswith("_5")]
    means_nothing = "so its stability is meaningless, and it is not ranked."
    advice = "Look at its masks with `evaluator predict`, and check its preprocessing."
    if shares.max() > CONSTANT_FRACTION:
        text = (
            f"The model classifies {shares.max():.1%} of the clean pixels as "
            f"{result.classes[shares.argmax()]}"
        )
        yield Doubt(f"{text}, {means_nothing} {advice}", bars_ranking=True)
    elif len(harshest) > 1 and all(np.array_equal(c.correct, c.true) for c in harshest):
        text = "Not one pixel of the model's masks changes at severity 5"
        yield Doubt(f"{text}, {means_nothing} {advice}", bars_ranking=True)
    elif result.images > 2 and not _areas_vary(clean.true):
        text = "The model gives every photograph the same areas of each class"
        yield Doubt(f"{text}, {means_nothing} {advice}", bars_ranking=True)
    elif 2 * empty > result.images:
        yield Doubt(
            f"The model finds next to nothing in {empty:,} of the {result.images:,} clean "
            f"photographs, so its stability mostly reflects the other photographs. {advice}"
        )


def _areas_vary(pixels: np.ndarray) -> bool:
    """Tell whether any class's relative area varies between images, given (image, class) counts."""
    shares = pixels / pixels.sum(1, keepdims=True)
    return bool(np.ptp(shares, axis=0).max() > 1 - CONSTANT_FRACTION)


def _wrong_classes(result: ResultData) -> Iterator[Doubt]:
    """Detect swapped left and right classes, a swapped background, and wrongly numbered classes."""
    dataset = result.dataset
    confusions = {n: c.confusion for n, c in result.counts.items() if n not in result.samples}
    if result.samples:  # pool the sampled conditions, because each may have too few images
        confusions["the sample"] = np.sum([result.counts[n].confusion for n in result.samples], 0)
    swapped = [name for name, found in confusions.items() if _is_swapped(found, dataset)]
    if swapped:
        where = "" if len(swapped) == len(confusions) else f" in {first_few(swapped)}"
        share = left_right_confusion(confusions[swapped[0]], dataset.pairs)
        yield Doubt(
            f"Left and right look swapped{where}: {share:.0f}% of the paired parts' pixels are on "
            "the wrong side. Check the class order, and that flipping also swaps the classes."
        )
    if dataset.background and _has_other_background(next(iter(result.counts.values())).confusion):
        yield Doubt(
            "The background and another class look exchanged. If the masks or the labels are "
            "palette PNGs, their indices may not be class ids. If so, pass a palette file to the "
            "command that reads them."
        )
    others = {n: _other_numbering(c, dataset) for n, c in confusions.items() if n not in swapped}
    renumbered = [name for name, numbering in others.items() if numbering]
    # One hard condition can look renumbered by chance, so warn only if the first condition (usually
    # clean) or most conditions do.
    if renumbered and (
        renumbered[0] == next(iter(result.counts)) or 2 * len(renumbered) > len(others)
    ):
        numbering = others[renumbered[0]]
        yield Doubt(f"The predictions look like {numbering}. Map them to this dataset's classes.")


def _has_other_background(confusion: np.ndarray) -> bool:
    """Tell whether the background and another class look swapped in a confusion matrix."""
    mostly = confusion > EXCHANGED_FRACTION * confusion.sum(1, keepdims=True)
    return bool(mostly[0, 1:].any() and mostly[1:, 0].any())


def _is_swapped(confusion: np.ndarray, dataset: Dataset) -> bool:
    found = sum(confusion[np.ix_(pair, pair)].sum() for pair in dataset.pairs)
    present = sum(confusion[list(pair)].sum() for pair in dataset.pairs)
    has_enough_pixels = found > FOUND_FRACTION * present
    return bool(
        has_enough_pixels and left_right_confusion(confusion, dataset.pairs) > SWAPPED_PERCENT
    )


@functools.cache
def _other_datasets() -> list[Dataset]:
    return [load_dataset(name) for name in OTHER_NUMBERINGS]


def _other_numbering(confusion: np.ndarray, dataset: Dataset) -> str | None:
    """Name a class numbering that would get far more of the foreground right, or return None."""
    first = int(dataset.background)
    foreground = confusion[first:, first:]
    ours = dataset.classes[first:]
    bar = max(RENUMBERING_GAIN * foreground.trace(), confusion[first:].sum() / 3)
    for other in _other_datasets() if dataset.background else ():
        theirs = enumerate(other.classes[1 : len(ours) + 1])
        if sum(foreground[ours.index(name), i] for i, name in theirs if name in ours) > bar:
            return f"{other.title} class ids"
    # Pair each true class with a predicted id where the two are each other's best match.
    best = (foreground == foreground.max(0)) & (foreground == foreground.max(1, keepdims=True))
    is_reordered = (
        foreground[best].sum() > RENUMBERING_GAIN * bar and np.count_nonzero(foreground * best) > 1
    )
    return "class ids in another order" if is_reordered else None


def _repeated_masks(result: ResultData) -> Iterator[Doubt]:
    """Detect signs that the parser was given the same images for several conditions."""
    advice = "Check that the parser read each condition's own images."
    alike: dict[str, list[str]] = {}
    exempt = SAME_ON_GREY if _may_be_grey(result) else ()
    for name, counts in result.counts.items():
        if name in exempt or name in result.samples:
            continue
        content = sha256(counts.predicted.tobytes() + counts.correct.tobytes())
        alike.setdefault(content, []).append(name)
    for names in (names for names in alike.values() if CLEAN.name in names):
        names += _sampled_copies_of_clean(result, exempt)

    def is_collapse(name: str) -> bool:
        """Tell whether a corrupted condition's masks have only one class.

        A parser that fails completely under several corruptions gives identical masks for them.
        """
        return name != CLEAN.name and np.count_nonzero(result.counts[name].confusion.sum(0)) == 1

    if repeated := [n for n in alike.values() if len(n) > 1 and not is_collapse(n[0])]:
        listed = first_few([" = ".join(names[:3]) for names in repeated])
        copies = sum(len(names) - 1 for names in repeated if CLEAN.name in names)
        consequence = (
            f" The masks in {copies} of them are the clean masks, so the result is not ranked."
            if copies
            else ""
        )
        text = f"Some conditions have the same masks throughout ({listed}).{consequence} {advice}"
        yield Doubt(text, bars_ranking=copies > 0)
    elif _is_unharmed(result):
        yield Doubt(f"Even at severity 5 the scores almost equal the clean scores. {advice}")


def _sampled_copies_of_clean(result: ResultData, exempt: Collection[str]) -> list[str]:
    """Return the sampled conditions whose counts equal the clean counts on the same images.

    A condition with few images may match by chance, so it is returned only if most conditions
    match.
    """
    sampled = [name for name in result.samples if name not in exempt]

    def is_copy(name: str) -> bool:
        pairs = zip(result.counts[name][1:], result.counts[CLEAN.name][1:], strict=True)
        return all(np.array_equal(own, clean[result.rows(name)]) for own, clean in pairs)

    copies = list(filter(is_copy, sampled))
    if 2 * len(copies) > len(sampled):
        return copies
    return [name for name in copies if len(result.rows(name)) >= FEWEST_COMMON_IMAGES]


def _may_be_grey(result: ResultData) -> bool:
    """Tell whether the benchmark's photographs might all be greyscale.

    Colour shows as differing digests among the `SAME_ON_GREY` conditions. A labels-only benchmark
    has no such digests, so it might be greyscale unless it is a standard split.
    """
    digests = {result.digests.get(name) for name in SAME_ON_GREY} - {None}
    return len(digests) < 2 and result.description.split != "standard"


def _is_unharmed(result: ResultData) -> bool:
    """Tell whether the mIoU at severity 5 is suspiciously close to the mildest and clean mIoU.

    This compares scores and not masks, because a stochastic parser's masks differ even for the same
    image.
    """
    miou = scores_of(result, Metric(absent_classes="skip"))
    mildest, hardest = (miou.mean(at_severities(CORRUPTIONS, [level])) for level in (1, 5))
    mildest = miou.clean if np.isnan(mildest) else mildest
    least = UNHARMED_FRACTION * mildest, UNHARMED_FRACTION_OF_CLEAN * miou.clean, LEAST_MIOU
    return all(hardest > bound for bound in least)


def _misplaced_folders(result: ResultData) -> Iterator[Doubt]:
    """Detect mixed-up folders: corrupted scores above clean, or scores that rise with severity."""
    counts = result.counts
    miou = scores_of(result, Metric(absent_classes="skip"))

    def is_easier(first: str, second: str, gain: float = CLEAR_GAIN) -> bool:
        """Tell whether `first` beats `second` in mIoU, and on most of the images they share."""
        if not miou[first] > max(gain * miou[second], LEAST_MIOU):
            return False
        _, ours, theirs = np.intersect1d(result.rows(first), result.rows(second), True, True)
        agrees = counts[first].correct[ours].sum(1) > counts[second].correct[theirs].sum(1)
        return (
            len(agrees) >= min(FEWEST_COMMON_IMAGES, result.images)
            and agrees.mean() >= AGREEING_FRACTION
        )

    if CLEAN.name in counts:
        above = sorted(
            (n for n in counts if is_easier(n, CLEAN.name, SLIGHT_GAIN)), key=lambda n: -miou[n]
        )
        if above and (len(above) >= MANY_CONDITIONS or is_easier(above[0], CLEAN.name)):
            yield Doubt(
                f"{above[0]} scores {miou[above[0]]:.1f} mIoU, and clean only "
                f"{miou[CLEAN.name]:.1f}. Check that the clean folder was not swapped with "
                "a corrupted one."
            )
    rising = []
    for corruption in (name for name in CORRUPTIONS if name not in UNORDERED):
        names = [n for s in SEVERITIES if (n := Condition(corruption, s).name) in counts]
        if len(names) > 1 and is_easier(names[-1], names[0]):
            rising.append(corruption)
    if rising:
        yield Doubt(
            f"The score rises with the severity of {first_few(rising)}. Check that the severities "
            "are not reversed: 1 is the mildest."
        )
