"""A comparison: the rows of one benchmark, with their metric, their ranking and their notes."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from evaluator.measures import FURTHER
from evaluator.measures.measure import Heading, Measure
from evaluator.metrics.jackknife import FEWEST_IMAGES
from evaluator.reports.entry import Entry
from evaluator.reports.ranking import Ranking
from evaluator.reports.scope import CLEAN_SCORE, FULL, Scope, Statistic
from manifests.conditions import EXTRAS, conditions_among
from manifests.references import compare_with_reference

STABILITY_NOTE = (
    "Stability is how far a model's masks of the corrupted photographs agree with its own masks of "
    "the clean ones. It does not say that those are right. The foreground share is the per cent of "
    "the clean pixels that it does not call background."
)
UNLIKE_CLASSES_NOTES = {
    "stability": (
        "These models have different classes, and finer ones are harder to keep. "
        "The metric foreground_stability compares like with like."
    ),
    "foreground_stability": (
        "These models have different classes, and finer ones are harder to keep. So they are "
        "compared by foreground stability, which treats the foreground as one class."
    ),
}


@dataclass
class Comparison:
    """The results of one benchmark and the same images, all in one metric. `compare` makes one.

    Every output takes its metric, its ranking and its numbers from here, so that all of them agree.
    """

    entries: list[Entry]
    baseline: Entry | None = None
    has_twin: bool = False  # another comparison has this id

    def __post_init__(self) -> None:
        entry = self.entries[0]  # the entries agree in these
        self.metric = entry.metric
        self.description = entry.description
        self.title = entry.dataset.benchmark_title
        self.images = entry.images
        self.is_limited = entry.is_limited

    @cached_property
    def ranking(self) -> Ranking:
        return Ranking(self.entries)

    def beside_mean(self, scope: Scope) -> dict[str, Statistic]:
        """Return the statistics that are shown beside a scope's mean, by their headings.

        Stability has none, because its clean score is always 100.
        """
        if self.metric.is_stability:
            return {}
        return {"Clean": CLEAN_SCORE, "Retention": scope.retention}

    @property
    def extras(self) -> list[str]:
        return [name for name in self.corruptions if name not in FULL.corruptions]

    @property
    def corruptions(self) -> list[str]:
        """Those that any entry has, extras last, but for those that cannot be compared."""
        conditions = conditions_among(c.name for entry in self.entries for c in entry.conditions)
        names = dict.fromkeys(c.corruption for c in conditions if c.severity)
        return [name for name in names if name not in self.unlike_extras]

    @cached_property
    def unlike_extras(self) -> list[str]:
        """Those whose name stands for other images in one entry than in another."""
        seen = Counter(name for name, _ in {p for e in self.entries for p in e.digests.items()})
        return sorted({name.rpartition("_")[0] for name, count in seen.items() if count > 1})

    @cached_property
    def scopes(self) -> list[Scope]:
        """The paper's 80 conditions and, if an entry has only some, those that all share."""
        corrupted = [entry.scores for entry in self.entries if entry.has(entry.scope)]
        return list(dict.fromkeys([FULL, Scope.shared_by(corrupted)]))

    @property
    def shown_scopes(self) -> list[Scope]:
        """Those in which some entry has scores."""
        shown = [scope for scope in self.scopes if any(e.has(scope) for e in self.entries)]
        return shown or [FULL]

    def scope_of(self, measure: Measure) -> Scope:
        """The conditions that all share, of the runs that have this measure under a corruption."""
        totals = [run.measured_totals.get(measure.name, ()) for e in self.entries for run in e.runs]
        names = [{c.name for c in FULL.conditions if c in found} for found in totals]
        return Scope.shared_by(filter(None, names))

    def mean_heading(self, scope: Scope, metric_title: str | None = None) -> str:
        """Return the heading of a scope's mean. Only all images and conditions give mIoU_c."""
        title = metric_title or self.metric.title
        if not scope.is_full:
            return "Mean"
        return f"Mean {title}" if self.is_limited else f"{title}_c"

    def scope_notes(self) -> list[str]:
        return [note for scope in self.scopes for note in scope.notes(self.metric.title)]

    @property
    def measured(self) -> dict[str, Heading]:
        """The further measures' scores that any entry has, by their keys."""
        found = {key for entry in self.entries for run in entry.runs for key in run.measured}
        return {k: h for measure in FURTHER for k, h in measure.headings.items() if k in found}

    @property
    def reference(self) -> str | None:
        digests = {name: digest for e in self.entries for name, digest in e.digests.items()}
        return compare_with_reference(self.description, digests)

    def benchmark_notes(self) -> Iterator[str]:
        description = self.description
        count = self.images
        images = f"{len(description.ids):,} images"
        images = f"the first {count:,} of {images}" if count < len(description.ids) else images
        reference = f"; {self.reference}" if self.reference else ""
        split = "no labels" if self.metric.is_stability else f"{description.split} split"
        yield f"Benchmark {description.id}: {split}, {images}, {description.encoding}{reference}."
        standard = description.dataset.benchmark.standard
        if description.split == "standard" and standard and standard.note:
            yield standard.note
        if description.dataset.note:
            yield description.dataset.note
        if self.has_twin:
            yield (
                "Other results have this id but other image digests, classes or counts of images, "
                "and are shown apart."
            )
        if self.metric.is_stability:
            yield STABILITY_NOTE
            yield from self.unlike_classes_note()
        elif self.metric.absent_classes == "skip":
            yield "Classes in neither truth nor prediction are skipped; the paper counts them 0."
        elif self.absent_classes:
            fate = "left out of the means" if self.metric.skips_absent else "0 in mIoU"
            yield f"Absent from the labels, and {fate}: {', '.join(self.absent_classes)}."
        is_sampled = any(entry.sampled for entry in self.entries)
        if self.absent_classes and is_sampled and self.metric.absent_classes != "exclude":
            yield (
                "A sample may miss a stray prediction of a class that no label has. That moves "
                "F1, precision and any mean that skips such a class by more than its interval."
            )

    def by_classes(self) -> list["Comparison"]:
        """With no labels, each model has classes of its own."""
        groups = defaultdict(list)
        for entry in self.entries:
            groups[entry.dataset.classes].append(entry)
        return [replace(self, entries=entries) for entries in groups.values()]

    def unlike_classes_note(self) -> list[str]:
        """Return the note on the metric, if the models have different classes."""
        return [UNLIKE_CLASSES_NOTES[self.metric.name]] if len(self.by_classes()) > 1 else []

    def by_extras(self) -> list["Comparison"]:
        """Its entries in groups, within which an extra corruption's name means the same images."""
        groups: list[list[Entry]] = []
        for entry in self.entries:
            alike = (
                g for g in groups if not any(differing_digests(entry.digests, e.digests) for e in g)
            )
            if (home := next(alike, None)) is None:
                groups.append([entry])
            else:
                home.append(entry)
        return [replace(self, entries=entries) for entries in groups]

    def extras_notes(self) -> Iterator[str]:
        if self.extras:
            yield f"Extra corruptions never enter {self.metric.title}_c."
        if unlike := self.unlike_extras:
            yield f"Left out, since the results have different images of it: {', '.join(unlike)}."
        if own := [name for name in self.extras if name not in EXTRAS]:
            yield f"A user's function made {', '.join(own)}: we cannot vouch for those pixels."

    @property
    def absent_classes(self) -> list[str]:
        """The classes that no label has."""
        counts = {} if self.metric.is_stability else self.entries[0].images_by_class
        return [name for name, images in counts.items() if not images]

    def interval_warning(self) -> Iterator[str]:
        """Yield the reasons, if there are any, for which entries have no intervals."""
        reasons = (run.why_no_intervals for entry in self.entries for run in entry.runs)
        yield from dict.fromkeys(filter(None, reasons))

    def condition_warning(self) -> Iterator[str]:
        """Yield why some estimates have no interval, unless none has one."""
        seen = min(count for e in self.entries for run in e.runs for count in run.seen.values())
        if seen < FEWEST_IMAGES and not any(self.interval_warning()):
            yield (
                f"An estimate has no interval if it rests on fewer than {FEWEST_IMAGES} images, "
                f"and a single condition has as few as {seen} here."
            )

    def warnings(self) -> Iterator[str]:
        if self.absent_classes and not self.metric.skips_absent:
            absent = ", ".join(self.absent_classes)
            yield f"No label has these classes, so each counts 0 in mIoU: {absent}."
        yield from doubt_notes(self.entries)


def settings_note(entries: Sequence[Entry]) -> str:
    labels = defaultdict(list)
    for entry in entries:
        labels[entry.test_settings].append(entry.label)
    if len(labels) == 1:
        return f"Test settings: {next(iter(labels))}."
    listed = (f"{', '.join(names)}: {settings}" for settings, names in labels.items())
    return f"This table mixes test settings. {'; '.join(listed)}."


def sample_notes(entries: Iterable[Entry]) -> list[str]:
    note = (
        "≈ marks an estimate from a sample, in which each image is seen clean and in only K of "
        "the 80 conditions."
    )
    return [note] if any(entry.sampled for entry in entries) else []


def doubt_notes(entries: Sequence[Entry]) -> list[str]:
    return [f"{entry.label}: {doubt}" for entry in entries for doubt in entry.doubts]


def differing_digests(first: Mapping[str, str], second: Mapping[str, str]) -> set[str]:
    """Return the names of the conditions of which two results saw different images."""
    return {name for name in first.keys() & second.keys() if first[name] != second[name]}
