"""Sort results into groups that may be compared, and score each for a report."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from evaluator import diagnosis
from evaluator.choices import METRICS
from evaluator.metrics import bootstrap
from evaluator.metrics.robustness import Scores
from evaluator.results import Result, read_result
from manifests.conditions import CONDITIONS_BY_NAME
from manifests.manifest import Description
from manifests.support.errors import unknown_choice

Statistic = Callable[[Scores], np.ndarray]


@dataclass(eq=False)
class Entry:
    """One result, scored by a report's metric."""

    label: str
    path: Path
    result: Result
    metric: str
    absent_classes: str

    @cached_property
    def scores(self) -> Scores:
        return self.scores_by(self.metric)

    def scores_by(self, metric: str) -> Scores:
        return self.result.scores(metric, absent_classes=self.absent_classes)

    @cached_property
    def resamples(self) -> Scores:
        values = np.full((bootstrap.RESAMPLES, len(CONDITIONS_BY_NAME)), np.nan)
        counts = self.result.counts
        columns = [list(CONDITIONS_BY_NAME).index(name) for name in counts]
        values[:, columns] = bootstrap.resampled(
            [*counts.values()], self.metric, self.absent_classes
        )
        return Scores(values)

    def estimate(
        self, of: Statistic, over: "Entry | None" = None
    ) -> tuple[float, bootstrap.Interval]:
        """A statistic with its interval; with `over`, its paired difference from that entry's."""
        value, spread = of(self.scores), of(self.resamples)
        if over is not None:
            value, spread = value - of(over.scores), spread - of(over.resamples)
        return float(value), bootstrap.interval(spread)

    @property
    def ranks_apart(self) -> bool:
        return bool(self.result.provenance.declared.trained_on_test_corruptions)

    @property
    def ranked(self) -> bool:
        return self.result.complete and not self.ranks_apart

    @property
    def marks(self) -> list[str]:
        applies = {
            "partial": not self.result.complete,
            "unverified": not self.result.provenance.verified,
            "trained on test corruptions": self.ranks_apart,
            "extra data": bool(self.result.provenance.declared.extra_data.strip()),
        }
        return [mark for mark, is_so in applies.items() if is_so]


@dataclass
class Comparison:
    """Results of one benchmark: the same id, and the same digests wherever they share one."""

    entries: list[Entry]
    baseline: Entry | None = None
    has_twin: bool = False  # another comparison has this id, with other pixels

    @property
    def description(self) -> Description:
        return self.entries[0].result.description

    @property
    def metric(self) -> str:
        return self.entries[0].metric

    @property
    def metric_title(self) -> str:
        return METRICS[self.metric]

    @property
    def title(self) -> str:
        return self.description.dataset.benchmark_title

    def admits(self, result: Result) -> bool:
        return all(
            other.benchmark == result.benchmark
            and all(other.digests.get(name, d) == d for name, d in result.digests.items())
            for other in (entry.result for entry in self.entries)
        )

    def benchmark_notes(self) -> Iterator[str]:
        description = self.description
        yield (
            f"Benchmark {description.id}: {description.split} split, {len(description.ids):,} "
            f"images, {description.encoding}."
        )
        standard = description.dataset.benchmark.standard
        if description.split == "standard" and standard and standard.note:
            yield standard.note
        if self.has_twin:
            yield "Other results have this id but other image digests, and are shown apart."
        if self.entries[0].absent_classes == "skip":
            yield "Classes in neither truth nor prediction are skipped; the paper counts them 0."
        elif absent := diagnosis.absent_classes(self.entries[0].result):
            yield f"Absent from the labels, and 0 in mIoU: {', '.join(absent)}."

    def settings_note(self, entries: Sequence[Entry]) -> str:
        labels: dict[str, list[str]] = {}
        for entry in entries:
            labels.setdefault(entry.result.provenance.test_settings, []).append(entry.label)
        if len(labels) == 1:
            return f"Test settings: {next(iter(labels))}."
        listed = (f"{', '.join(names)}: {settings}" for settings, names in labels.items())
        return f"This table mixes test settings. {'; '.join(listed)}."

    def warnings(self) -> Iterator[str]:
        first = self.entries[0]
        yield from diagnosis.absent_class_warning(first.result, first.absent_classes)
        for entry in self.entries:
            yield from (f"{entry.label}: {text}" for text in diagnosis.suspicions(entry.result))


def compare(
    paths: Sequence[Path], *, metric: str, absent_classes: str, baseline: str | None = None
) -> list[Comparison]:
    comparisons: list[Comparison] = []
    for path in {path.resolve(): path for path in paths}.values():
        result = read_result(path)
        entry = Entry(result.name, path, result, metric, absent_classes)
        if home := next((found for found in comparisons if found.admits(result)), None):
            home.entries.append(entry)
        else:
            comparisons.append(Comparison([entry]))

    ids = Counter(comparison.description.id for comparison in comparisons)
    for comparison in comparisons:
        comparison.has_twin = ids[comparison.description.id] > 1
        names = Counter(entry.label for entry in comparison.entries)
        stems = Counter(entry.path.stem for entry in comparison.entries)
        for entry in comparison.entries:
            if names[entry.label] > 1:
                entry.label += (
                    f" [{entry.path.stem if stems[entry.path.stem] == 1 else entry.path}]"
                )
            if entry.label == baseline:
                comparison.baseline = entry
    if baseline is not None and not any(comparison.baseline for comparison in comparisons):
        raise unknown_choice(
            "baseline", baseline, (e.label for c in comparisons for e in c.entries)
        )
    return comparisons
