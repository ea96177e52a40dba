"""The notes that are printed under a table to explain its numbers and their limits."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from evaluator.metrics.jackknife import FEWEST_IMAGES
from evaluator.reports.comparison import Comparison
from evaluator.reports.definitions import FOREGROUND_DEFINITION, METRIC_DEFINITIONS
from evaluator.reports.entry import Entry
from evaluator.reports.table import Table
from evaluator.reports.titles import listed

MIXED_SETTINGS = "The test settings differ, which can move a score by a point or more."
UNLIKE_CLASSES_NOTES = {
    "stability": (
        "These models have different classes, and a model with finer classes tends to look less "
        "stable. For a fair comparison, use --metric foreground_stability."
    ),
    "foreground_stability": (
        "These models have different classes, so they are "
        "compared by foreground stability, which treats the foreground as one class."
    ),
}


def benchmark_notes(comparison: Comparison) -> Iterator[str]:
    """Yield the table notes that describe the benchmark, its dataset and the metric."""
    identity, *others = identity_notes(comparison)
    yield identity
    yield from dataset_notes(comparison)
    if comparison.metric.is_stability:
        yield f"{METRIC_DEFINITIONS[comparison.metric.name]} {FOREGROUND_DEFINITION}"
        yield from unlike_classes_note(comparison)
    yield from others


def dataset_notes(comparison: Comparison) -> Iterator[str]:
    """Yield the notes that the dataset's definition file gives on its split and its classes."""
    description = comparison.description
    standard = description.dataset.benchmark.standard
    if description.split == "standard" and standard and standard.note:
        yield standard.note
    if description.dataset.note:
        yield description.dataset.note


def identity_notes(comparison: Comparison) -> Iterator[str]:
    """Yield a note with the benchmark's id and settings, then notes on how absent classes count."""
    description = comparison.description
    count = comparison.images
    images = f"{len(description.ids):,} images"
    images = f"the first {count:,} of {images}" if count < len(description.ids) else images
    reference = f"; {comparison.reference}" if comparison.reference else ""
    split = "no labels" if comparison.metric.is_stability else f"{description.split} split"
    yield f"Benchmark {description.id}: {split}, {images}, {description.encoding}{reference}."
    if comparison.shares_id:
        yield (
            "Some results have this benchmark id, but differ in their images or classes. They are "
            "shown separately."
        )
    if comparison.metric.is_stability:
        return
    if comparison.metric.absent_classes == "skip":
        yield "A class that is neither labelled nor predicted is skipped. The paper counts it as 0."
    elif comparison.absent_classes:
        fate = "are left out of the means" if comparison.metric.skips_absent else "count 0 in mIoU"
        yield f"Classes that no label has {fate}: {', '.join(comparison.absent_classes)}."
    is_sampled = any(entry.sampled for entry in comparison.entries)
    if comparison.absent_classes and is_sampled and comparison.metric.absent_classes != "exclude":
        yield (
            "A sample may miss a stray prediction of a class that no label has. So F1, "
            "precision and any mean that skips that class may be off by more than their intervals."
        )


def unlike_classes_note(comparison: Comparison) -> list[str]:
    """Return a note on which stability metric is fair, if the models predict different classes."""
    return (
        [UNLIKE_CLASSES_NOTES[comparison.metric.name]] if len(comparison.by_classes()) > 1 else []
    )


def caveats_on(comparison: Comparison) -> Iterator[str]:
    """Yield warnings on what makes a comparison unfair or uncertain, such as extra training data.

    Both the reports and the leaderboard show these warnings.
    """
    entries = comparison.entries
    if labels := [entry.label for entry in entries if entry.has_extra_data]:
        if len(labels) < len(entries):
            yield f"The training data differ: only {listed(labels)} used extra data."
        else:
            yield f"{listed(labels)} {'were' if labels[1:] else 'was'} trained with extra data."
    yield from unlike_classes_note(comparison)
    yield from training_notes(entries)
    yield from itertools.islice(interval_warning(comparison), 1)  # one reason is enough


def scope_notes(comparison: Comparison) -> list[str]:
    """Return a note that lists the conditions compared, if they are only a subset of the 80."""
    return [note for scope in comparison.scopes for note in scope.notes(comparison.metric.title)]


def extras_notes(comparison: Comparison) -> Iterator[str]:
    """Yield notes on the extra corruptions, such as which were left out or were user-defined."""
    if comparison.extras:
        yield f"Extra corruptions never enter {comparison.metric.title}_c."
    if unlike := comparison.mismatched_extras:
        yield f"The results used different images for {', '.join(unlike)}, so that is left out."
    by_users = {name for entry in comparison.entries for name in entry.user_corruptions}
    if own := [name for name in comparison.extras if name in by_users]:
        yield f"A user's function made {', '.join(own)}: we cannot vouch for those pixels."


def training_notes(entries: Iterable[Entry]) -> Iterator[str]:
    """Yield a note for each model that was trained on a corruption that it is scored on."""
    for entry in entries:
        if entry.trained_on:
            yield (
                f"{entry.label} was trained on {', '.join(entry.trained_on)}, so its scores there "
                "do not show how it holds up under a corruption that it has not seen."
            )


def interval_warning(comparison: Comparison) -> Iterator[str]:
    """Yield each distinct reason why results lack confidence intervals, like too few images."""
    reasons = (run.why_no_intervals for entry in comparison.entries for run in entry.runs)
    yield from dict.fromkeys(filter(None, reasons))


def condition_warning(comparison: Comparison) -> Iterator[str]:
    """Yield a note if some condition has too few sampled images for a confidence interval.

    Nothing is yielded if `interval_warning` already gives a reason for missing intervals.
    """
    seen = min(count for e in comparison.entries for run in e.runs for count in run.seen.values())
    if seen < FEWEST_IMAGES and not any(interval_warning(comparison)):
        yield (
            f"An estimate has no interval if it rests on fewer than {FEWEST_IMAGES} images, "
            f"and a single condition has as few as {seen} here."
        )


def warnings_of(comparison: Comparison) -> Iterator[str]:
    """Yield the warnings that a command prints about these results."""
    if comparison.absent_classes and not comparison.metric.skips_absent:
        absent = ", ".join(comparison.absent_classes)
        yield f"No label has these classes, so each counts 0 in mIoU: {absent}."
    yield from doubt_notes(comparison.entries)


def settings_note(entries: Sequence[Entry]) -> str:
    """Return a note that gives the test settings, such as flip, for each model if they differ."""
    labels = defaultdict(list)
    for entry in entries:
        labels[entry.test_settings].append(entry.label)
    if len(labels) == 1:
        return f"Test settings: {next(iter(labels))}."
    return f"{MIXED_SETTINGS} {'; '.join(_by_group(labels, '{names}: {value}'))}."


def sample_notes(entries: Sequence[Entry]) -> list[str]:
    """Return the notes that say which models' scores are estimated from a sample, if any are."""
    found = [_sample_note(entries)] if any(entry.sample for entry in entries) else []
    if labels := [entry.label for entry in entries if entry.sampled and not entry.sample]:
        found.append(f"The scores of {listed(labels)} under extra corruptions are estimates.")
    return found


def _sample_note(entries: Sequence[Entry]) -> str:
    labels = defaultdict(list)
    for entry in entries:
        labels[str(entry.sample or "")].append(entry.label)
    sampled, exact = [entry.label for entry in entries if entry.sample], labels.pop("", [])
    whose = f", except those of {listed(exact)}," if exact else ""
    whose = f" of {listed(sampled)}" if len(sampled) <= len(exact) else whose
    start = f"The corrupted scores{whose} are estimates: each image was tested in"
    if len(labels) == 1:
        return f"{start} K = {next(iter(labels))} of the 80 conditions."
    sizes = ", and ".join(_by_group(labels, "K = {value} for {names}"))
    return f"{start} only K of the 80 conditions, with {sizes}."


def _by_group(labels: dict[str, list[str]], form: str) -> list[str]:
    """Return a phrase for each value, filling `form` with the value and the models that have it.

    The largest group of models comes last, and is called `the others` if it has more than one.
    """
    *smaller, largest = sorted(labels, key=lambda value: len(labels[value]))
    names = {value: listed(labels[value]) for value in [*smaller, largest]}
    if len(labels[largest]) > 1:
        names[largest] = "the others"
    return [form.format(names=own, value=value) for value, own in names.items()]


def margin_notes(table: Table, which: str = "") -> list[str]:
    """Return a note with the largest margin of error among a table's sampled estimates.

    This is for a table that does not print its margins. `which` is a phrase that is inserted into
    the note, such as `by corruption `.
    """
    margins = [estimate.margin for estimate in table.sampled_values]
    if not margins:
        return []
    if any(map(math.isnan, margins)):
        return [f"Some estimates {which}rest on too few images for a margin of error."] * bool(
            which
        )
    widest = f"±{math.ceil(10 * max(margins)) / 10:.1f}"
    return [f"The 95% margin of error of an estimate {which}is at most {widest}."]


def doubt_notes(entries: Sequence[Entry]) -> list[str]:
    """Return a note for each failed sanity check or warning, prefixed with the model's name."""
    return [f"{entry.label}: {doubt}" for entry in entries for doubt in entry.doubts]
