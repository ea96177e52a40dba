"""Make a report: choose the tables, and print them in one format."""

from collections.abc import Sequence
from pathlib import Path

from evaluator.choices import FORMAT_BY_SUFFIX
from evaluator.diagnosis import rare_class_warning
from evaluator.reports import markup, tables
from evaluator.reports.comparison import Comparison, compare
from evaluator.reports.json_report import as_json
from evaluator.reports.published import Published, read_published
from evaluator.reports.terminal import as_text
from evaluator.results import results_in
from manifests.support.atomic import write_atomically
from manifests.support.console import note
from manifests.support.errors import InputError, first_few, warn

PRINTERS = {
    "text": as_text,
    "csv": markup.as_csv,
    "markdown": markup.as_markdown,
    "latex": markup.as_latex,
    "html": markup.as_html,
}
DEFAULT_TABLES = ("summary", "corruptions", "severities", "attacks")


def report(
    results: Sequence[Path],
    *,
    table: Sequence[str] = (),
    metric: str = "miou",
    baseline: str | None = None,
    absent_classes: str = "zero",
    published: str | None = None,
    format: str | None = None,
    out: Path | None = None,
    figures: Path | None = None,
) -> str:
    """The report's text, which is also written to `out`. The options are the command's flags."""
    files = [file for path in results for file in (results_in(path) if path.is_dir() else [path])]
    if out and (out.suffix == ".h5" or any(out.resolve() == file.resolve() for file in files)):
        raise InputError(f"--out is the report's file, and {out} is the name of a result.")
    suffix = (out.suffix.lower() if out else "") or ".txt"
    if format is None and suffix not in FORMAT_BY_SUFFIX:
        raise InputError(f"End --out in one of {', '.join(FORMAT_BY_SUFFIX)}, or give a --format.")
    format = format or FORMAT_BY_SUFFIX[suffix]
    names = table or (["corruptions"] if format == "csv" else DEFAULT_TABLES)
    typed = read_published(published) if published else []
    comparisons = compare(files, metric=metric, absent_classes=absent_classes, baseline=baseline)
    messages = [message for comparison in comparisons for message in comparison.warnings()]
    if format == "json" or "summary" in names:
        messages += [text for c in comparisons for text in rare_class_warning(c.entries[0].result)]
    for message in dict.fromkeys(messages):
        warn(message)
    if unused := [row for row in typed if not any(_belongs(row, c) for c in comparisons)]:
        kinds = first_few(sorted({f"{row.metric} on {row.dataset}" for row in unused}))
        warn(f"{len(unused)} published rows are left out: they give {kinds}, and no table does.")

    if format == "json":
        text = as_json(comparisons, typed)
    else:
        made = [
            made_table
            for comparison in comparisons
            for name in names
            for made_table in tables.TABLES_BY_NAME[name](
                comparison, [row for row in typed if _belongs(row, comparison)]
            )
        ]
        if not made:
            raise InputError("No result holds an attack. `evaluator run --attack pgd` adds one.")
        text = PRINTERS[format](made)
    if out:
        write_atomically(out, text)
    if figures:
        from evaluator.reports.figures import write_figures

        write_figures(comparisons, figures)
        note(f"The figures are in {figures}.")
    return text


def _belongs(row: Published, comparison: Comparison) -> bool:
    names = comparison.description.dataset.name.lower(), comparison.title.lower()
    return row.dataset in names and row.metric == comparison.metric
