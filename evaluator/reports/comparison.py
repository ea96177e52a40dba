"""Sort results into groups that may be compared, and name and order their rows."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

from evaluator.baselines import baseline_file, shipped_names
from evaluator.measures import FURTHER
from evaluator.measures.measure import Heading, Measure
from evaluator.metrics.jackknife import FEWEST_IMAGES
from evaluator.metrics.segmentation import Metric
from evaluator.reports.entry import Entry, RunScores
from evaluator.reports.scope import FULL, Scope
from evaluator.results.finishing import absent_class_warning
from evaluator.results.provenance import RANKED_APART
from evaluator.results.result import Result, read_result
from manifests.conditions import CONDITIONS_BY_NAME, EXTRAS, conditions_among
from manifests.manifest import LABELS, Description
from manifests.references import compare_with_reference
from manifests.support.errors import InputError, check_choice, warn
from manifests.support.parallel import run_tasks

RANKED_COLLECTIONS = (LABELS, *CONDITIONS_BY_NAME)  # results of one ranking agree in their digests
BYTES_WORTH_WORKERS = 100_000_000
MOST_WORKERS = 4
STABILITY_NOTE = (
    "Stability is how far a model's masks of the corrupted photographs agree with its own masks of "
    "the clean ones. It does not say that those are right. The foreground share is the per cent of "
    "the clean pixels that it does not call background."
)
UNLIKE_CLASSES_NOTE = (
    "These models have different classes, and finer ones are harder to keep. "
    "The metric foreground_stability compares like with like."
)


@dataclass
class Comparison:
    """Results of one benchmark: the same id, classes and images, and the paper's digests.

    Tables, JSON, figures and the site are all made from it: its entries are their rows, and its
    scopes say what their means are over.
    """

    entries: list[Entry]
    baseline: Entry | None = None
    has_twin: bool = False  # another comparison has this id

    @property
    def first(self) -> RunScores:
        return self.entries[0].first

    @property
    def description(self) -> Description:
        return self.first.description

    @property
    def metric(self) -> Metric:
        return self.first.metric

    @property
    def title(self) -> str:
        return self.description.dataset.benchmark_title

    @property
    def has_labels(self) -> bool:
        return self.description.dataset.has_labels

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
        corrupted = [entry.first.totals for entry in self.entries if entry.has(entry.scope)]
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
        return f"Mean {title}" if self.first.is_limited else f"{title}_c"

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
        count = self.first.images
        images = f"{len(description.ids):,} images"
        images = f"the first {count:,} of {images}" if count < len(description.ids) else images
        reference = f"; {self.reference}" if self.reference else ""
        split = f"{description.split} split" if self.has_labels else "no labels"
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
        if not self.has_labels:
            yield STABILITY_NOTE
            yield from [UNLIKE_CLASSES_NOTE] * self.compares_unlike_classes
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
            groups[entry.first.description.dataset.classes].append(entry)
        return [replace(self, entries=entries) for entries in groups.values()]

    @property
    def compares_unlike_classes(self) -> bool:
        return self.metric.name == "stability" and len(self.by_classes()) > 1

    def like_with_like(self) -> "Comparison":
        """In a metric that does not favour the model with the coarser classes."""
        if not self.compares_unlike_classes:
            return self
        entries = [
            Entry(entry.label, [run.of_foreground for run in entry.runs], entry.test_settings)
            for entry in self.entries
        ]
        return Comparison(entries)

    def by_extras(self) -> list["Comparison"]:
        """Its entries in groups, within which an extra corruption's name means the same images."""
        groups: list[list[Entry]] = []
        for entry in self.entries:
            alike = (g for g in groups if not any(_differing(entry.digests, e.digests) for e in g))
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
        counts = self.first.images_by_class
        return [name for name, images in counts.items() if self.has_labels and not images]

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
        if not self.metric.skips_absent:
            yield from absent_class_warning(self.first.images_by_class)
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


def compare(
    results: Iterable[Path | Result],
    metric: Metric,
    *,
    baseline: str | Path | Result | None = None,
    seeds: bool = False,
    rename: Mapping[str, str] | None = None,
    order: Sequence[str] = (),
    intervals: bool = True,
) -> list[Comparison]:
    """A process holds one result at a time. `baseline` and `order` take old and new names alike.

    A `baseline` that no result is named may be a result's file, or a shipped result.
    """
    groups: list[list[RunScores]] = []
    unique = {item.resolve() if isinstance(item, Path) else item: item for item in results}
    runs = dict(zip(unique, _scored(list(unique.values()), metric, intervals), strict=True))
    for run in runs.values():
        if not _join(run, groups):
            groups.append([run])

    rename = rename or {}
    outsider = None
    if isinstance(baseline, Result):
        outsider = runs.get(baseline) or _baseline_run(baseline, groups, metric, intervals)
    elif baseline is not None and baseline not in [*_names(groups), *rename.values()]:
        file = baseline_file(str(baseline))
        outsider = _baseline_run(file, groups, metric, intervals) if file else None
    comparisons = [Comparison(_entries(group, rename, seeds)) for group in groups]
    for name in rename:
        check_choice("name to rename", name, _names(groups))
    labels = dict.fromkeys(entry.label for found in comparisons for entry in found.entries)
    wanted = [name if name in labels else rename.get(name, name) for name in _split(order, labels)]
    for name in wanted:
        check_choice("name to order", name, labels)
    if outsider:
        entries = [entry for comparison in comparisons for entry in comparison.entries]
        own = [entry for entry in entries if outsider in entry.runs]
        baseline = (own or [entry for entry in entries if entry.includes(outsider)])[0].label
    elif baseline is not None:
        baseline = str(baseline)
        baseline = baseline if baseline in labels else rename.get(baseline, baseline)
        twins = [label for label in labels if label.startswith(f"{baseline} [")]
        if twins and baseline not in labels:
            raise InputError(
                f"Several results are named {baseline}. Join them with --seeds, or choose one: "
                f"{', '.join(twins)}."
            )
        check_choice("baseline", baseline, labels | dict.fromkeys(shipped_names()))
    ids = Counter(comparison.description.id for comparison in comparisons)
    for comparison in comparisons:
        comparison.has_twin = ids[comparison.description.id] > 1
        comparison.entries.sort(key=lambda entry: [*wanted, entry.label].index(entry.label))
        comparison.baseline = next((e for e in comparison.entries if e.label == baseline), None)
    return comparisons


def _join(run: RunScores, groups: list[list[RunScores]]) -> bool:
    """Add it to the group that it may be compared with, if there is one."""
    home = next((g for g in groups if all(_are_comparable(run, other) for other in g)), None)
    if home is not None:
        run.description = run.description.model_copy(update={"ids": home[0].description.ids})
        home.append(run)
    return home is not None


def _names(groups: list[list[RunScores]]) -> list[str]:
    """With those that tell apart the results of one name."""
    names = [run.provenance.name for runs in groups for run in runs]
    names += [entry.label for runs in groups for entry in _entries(runs, {}, False)]
    return list(dict.fromkeys(names))


def _baseline_run(
    item: Path | Result, groups: list[list[RunScores]], metric: Metric, intervals: bool
) -> RunScores:
    """One of the runs, or else one that joins them."""
    for run in (run for runs in groups for run in runs):
        if run.path and isinstance(item, Path) and run.path.samefile(item):
            return run
    run = _scores_of(item, metric=metric, intervals=intervals)
    if not _join(run, groups):
        ours = "; ".join(dict.fromkeys(_images_text(runs[0]) for runs in groups))
        raise InputError(
            f"The baseline {run.provenance.name} is of {_images_text(run)}, and no result is of "
            f"the same files: {ours}. Run both models on one benchmark, with the same --limit or "
            "none, and report both results."
        )
    return run


def _images_text(run: RunScores) -> str:
    description = run.description
    return f"{run.images:,} images of {description.dataset.benchmark_title} {description.id}"


def _scored(results: list[Path | Result], metric: Metric, intervals: bool) -> Iterator[RunScores]:
    """Large files are read on several cores, since inflating them takes most of a report's time."""
    score = partial(_scores_of, metric=metric, intervals=intervals)
    files = [item for item in results if isinstance(item, Path) and item.is_file()]
    if len(files) < len(results) or sum(f.stat().st_size for f in files) < BYTES_WORTH_WORKERS:
        return map(score, results)
    import joblib

    return run_tasks(score, results, "Reading", jobs=min(joblib.cpu_count(), MOST_WORKERS))


def _scores_of(item: Path | Result, *, metric: Metric, intervals: bool) -> RunScores:
    if isinstance(item, Path):
        return RunScores(read_result(item), item, metric, intervals=intervals)
    return RunScores(item, None, metric, intervals=intervals)


def _split(order: Sequence[str], labels: Mapping[str, None]) -> list[str]:
    """Commas separate names, but in a name that has one."""
    return [n.strip() for text in order for n in ([text] if text in labels else text.split(","))]


def _are_comparable(first: RunScores, second: RunScores) -> bool:
    ours, theirs = first.description, second.description
    return (
        (ours.id, first.images) == (theirs.id, second.images)
        and (ours.dataset.classes == theirs.dataset.classes or not ours.dataset.has_labels)
        and first.metric == second.metric
        and not _differing(first.digests, second.digests).intersection(RANKED_COLLECTIONS)
    )


def _differing(first: Mapping[str, str], second: Mapping[str, str]) -> set[str]:
    return {name for name in first.keys() & second.keys() if first[name] != second[name]}


def _entries(runs: list[RunScores], rename: Mapping[str, str], seeds: bool) -> list[Entry]:
    """The input's size is among the test settings wherever it is not the same for all."""
    inputs = {run.provenance.input for run in runs}
    names = Counter(run.provenance.name for run in runs)
    members = defaultdict(list)
    for place, run in enumerate(runs):
        name = run.provenance.name
        settings = run.provenance.test_settings
        if len(inputs) > 1 and run.provenance.input:
            settings += f", {run.provenance.input}"
        told_apart = f"{name} [{_mark_of(run, runs)}]" if names[name] > 1 else name
        label = rename.get(told_apart, rename.get(name, name))
        members[label, settings, _kind_of(run) if seeds else place].append(run)
    for (label, _, _), found in members.items():
        distinct = {run.counts_hash: run for run in found}
        if len(distinct) < len(found):
            warn(f"Some runs of {label} have the same counts. Each such copy counts once.")
            found[:] = distinct.values()
        metadata = found[0].provenance.run
        if len(found) > 1 and not (metadata and metadata.recipe_sha256):
            warn(
                f"The runs of {label} record no recipe, so nothing shows that only their seeds "
                "differ."
            )
    labels = Counter(label for label, _, _ in members)
    for label in (label for label, count in labels.items() if seeds and count > 1):
        warn(f"Runs of {label} differ in more than the seed, and so are kept apart.")
    return [
        Entry(
            f"{label} [{_mark_of(found[0], runs)}]" if labels[label] > 1 else label, found, settings
        )
        for (label, settings, _), found in members.items()
    ]


def _kind_of(run: RunScores) -> object:
    """What runs must share, besides their test settings, to be seeds of one method."""
    metadata = run.provenance.run
    method = metadata and (metadata.architecture, metadata.recipe_sha256)
    apart = tuple(bool(getattr(run.provenance.declared, key)) for key in RANKED_APART)
    classes = run.description.dataset.classes
    return classes, tuple(run.conditions), tuple(run.attacks), run.sample, method, apart


def _mark_of(run: RunScores, runs: list[RunScores]) -> str:
    """What tells it from others of its name: its file, its folder, or its place."""
    if run.path is None:
        return str(runs.index(run) + 1)
    paths = [other.path for other in runs if other.path]
    for mark_of in (lambda path: path.stem, lambda path: path.absolute().parent.name):
        if [mark_of(path) for path in paths].count(mark_of(run.path)) == 1:
            return mark_of(run.path)
    return str(run.path)
