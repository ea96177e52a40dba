"""The HTML report: the answer, speed and pictures for each benchmark, and then the tables."""

from collections.abc import Sequence
from typing import NamedTuple

from evaluator.reports import markup
from evaluator.reports.comparison import Comparison
from evaluator.reports.entry import Entry
from evaluator.reports.footnotes import footnoted
from evaluator.reports.numbers import MISSING
from evaluator.reports.table import Table
from evaluator.reports.verdict import Verdict, verdict_of
from evaluator.reports.worst_cases import WorstCases, worst_cases
from manifests.benchmark import Benchmark
from manifests.support.errors import InputError


class Opening(NamedTuple):
    title: str
    verdict: Verdict | None
    speeds: dict[str, dict[str, str]]  # by model, and by heading
    worst: dict[str, WorstCases]


def as_page(
    tables: Sequence[Table], comparisons: Sequence[Comparison], pictures: Benchmark | None
) -> str:
    if pictures and all(c.description.id != pictures.id for c in comparisons):
        raise InputError(f"No result is of {pictures.path}, the benchmark that pictures names.")
    openings = [_opening(comparison, pictures) for comparison in comparisons]
    return markup.render_page("report.html", report=footnoted(tables), openings=openings)


def _opening(comparison: Comparison, pictures: Benchmark | None) -> Opening:
    entries = comparison.entries
    speeds = {entry.label: speed for entry in entries if (speed := _speed(entry))}
    worst = {}
    if pictures and comparison.description.id == pictures.id:
        # A shipped baseline comes with no masks.
        drawn = [entry for entry in entries if not entry.is_shipped]
        worst = {entry.label: worst_cases(entry, pictures) for entry in drawn}
    title = f"{comparison.title}, {comparison.images:,} images"
    return Opening(title, verdict_of(comparison), speeds, worst)


def _speed(entry: Entry) -> dict[str, str] | None:
    provenance = entry.provenance
    run = provenance.run
    if not (run and run.images_per_second):
        return None
    return {
        "ms an image": f"{1000 / run.images_per_second:,.0f}",
        "Images a second": f"{run.images_per_second:,.1f}",
        "Device": run.device or MISSING,
        "Precision": run.precision or MISSING,
        "Input": provenance.input or MISSING,
    }
