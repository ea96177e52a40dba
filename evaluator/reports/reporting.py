"""Make a report: choose the tables, and print them in one format."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from evaluator.choices import FORMAT_BY_SUFFIX, MOST_DECIMALS, TABLES
from evaluator.measures.boundary import Boundary
from evaluator.measures.confidence import Confidence
from evaluator.metrics.segmentation import Metric
from evaluator.reports import latex, markup, tables, terminal
from evaluator.reports.comparison import Comparison
from evaluator.reports.gate import DropError, drops
from evaluator.reports.grouping import compare
from evaluator.reports.json_report import as_json
from evaluator.reports.measure_tables import how_to_get
from evaluator.reports.notes import (
    interval_warning,
    warnings_of,
)
from evaluator.reports.numbers import DECIMALS
from evaluator.reports.overview import Overview
from evaluator.reports.published import Published, read_published
from evaluator.reports.sources import ResultSource, sources_of
from evaluator.reports.table import Style, Table
from evaluator.results.result import Result
from manifests.benchmark import Benchmark, open_benchmark
from manifests.support.atomic import write_atomically
from manifests.support.console import note
from manifests.support.errors import InputError, check_choice, first_few, warn
from manifests.support.records import checked_name

MAIN_TABLE = "corruptions"
# An HTML report folds these away, after its charts.
FOLDED_TABLES = (
    "summary",
    MAIN_TABLE,
    "extras",
    "severities",
    "confidence",
    "boundaries",
    "attacks",
)
WHY_NO_TABLE = {
    "attacks": "No result holds an attack. `evaluator run --attack pgd` adds one.",
    "extras": "No result holds an extra corruption. `build --extras` adds them.",
    "confidence": f"No result holds its confidence. {how_to_get(Confidence())}",
    "boundaries": f"No result holds Boundary IoU. {how_to_get(Boundary())}",
    "sizes": "Subject sizes need three images, and a dataset with a background class.",
}


def report(
    results: ResultSource | Iterable[ResultSource],
    *,
    table: str | Sequence[str] = (),
    metric: str = "miou",
    baseline: ResultSource | None = None,
    seeds: bool = False,
    rename: Mapping[str, str] | Iterable[str] = (),
    order: str | Sequence[str] = (),
    absent_classes: str = "exclude",
    published: str | Path | None = None,
    format: str | None = None,
    decimals: int = DECIMALS,
    intervals: bool = False,
    label: str | None = None,
    tabular: bool = False,
    out: str | Path | None = None,
    figures: str | Path | None = None,
    plain_figures: bool = False,
    pictures: str | Path | Benchmark | None = None,
    max_drop: float | None = None,
    judge: str | Iterable[str] | None = None,
) -> str:
    """Say which model is most robust and what hurts it, or make the paper's tables.

    The options are the command's flags.

    Args:
        results: Results, their files, folders of those, or the names of shipped results.
        table: Any of `summary`, `corruptions`, `severities`, `extras`, `classes`, `metrics`,
            `confidence`, `boundaries`, `sizes`, `attacks` and `benchmarks`.
        metric: Such as `miou` or `f1`. With no labels, `stability` takes the default's place.
        baseline: What to give paired gains and mCE against: the name of a row or else, as a row
            that is added, a result, its file, or a shipped result such as `dinov2-small-pascal`.
        seeds: Make one row, mean ± standard deviation, of the results that share a name.
        rename: New names by old ones, or `OLD=NEW` strings.
        order: The names of the rows that come first.
        absent_classes: What to do with a class that no label has. `exclude` leaves it out of the
            means, `zero` counts it as 0 in mIoU, and `skip` leaves it out if it is never predicted.
        published: A CSV file of typed rows, or `paper` for the paper's own.
        format: `text`, `json`, `csv`, `markdown`, `latex` or `html`. By default, that of `out`.
        decimals: How many decimal places a table prints. CSV and JSON are never rounded.
        intervals: Print each score's margin of error beside it, in a table with no interval column.
        label: The `\\label` of a LaTeX table.
        tabular: Give only LaTeX's `tabular`, for a table and a caption of your own.
        out: A file to write the text to.
        figures: A folder to draw the figures in, as PNG and PDF.
        plain_figures: Draw them with no title or footer.
        pictures: The results' benchmark, to embed pictures of the worst cases in HTML. Each
            result's masks must lie beside it, in `<its stem>-masks`.
        max_drop: Raise `DropError` if a result lacks a condition or an attack that the baseline
            has, or if a score is more than so many points below the baseline's.
        judge: For `max_drop`, judge only these conditions, corruptions, groups or attacks, and the
            clean images. A number from 1 to 5 keeps only that severity.

    Returns:
        The report's text. Unless `table` chooses, text, Markdown and HTML open with the answer in
        words, and LaTeX and CSV give the table `corruptions`.

    Example:
        >>> print(evaluator.report("results", baseline="SCHP", seeds=True, table="summary"))
    """
    sources = sources_of(results)
    target = None if out is None else Path(out)
    format = _checked_format(format, target, sources)
    _check_latex_options(format, label, tabular)
    if pictures and format != "html":
        raise InputError("pictures are for an HTML report: add --out report.html.")
    if max_drop is not None and not max_drop >= 0:
        raise InputError(f"max_drop must be a number of points from 0, not {max_drop}.")
    if max_drop is not None and baseline is None:
        raise InputError("max_drop needs a baseline to compare with. Add --baseline.")
    judged = judge.replace(",", " ").split() if isinstance(judge, str) else [*map(str, judge or ())]
    if judged and max_drop is None:
        raise InputError("--judge names the conditions that the gate judges. Add --max-drop.")
    names = [table] if isinstance(table, str) else table
    for name in names:
        check_choice("table", name, TABLES)
    if decimals not in range(MOST_DECIMALS + 1):
        raise InputError(f"decimals is a whole number from 0 to {MOST_DECIMALS}, not {decimals}.")
    style = Style(int(decimals), "all" if intervals else "none")
    typed = read_published(published) if published else []
    comparisons = compare(
        sources,
        Metric(metric, absent_classes),
        baseline=baseline,
        seeds=seeds,
        rename=_new_names(rename),
        order=[order] if isinstance(order, str) else order,
    )
    failures = [] if max_drop is None else drops(comparisons, max_drop, judged)
    _warn(comparisons, typed)

    if format == "json":
        _warn_of_intervals(comparisons)
        text = as_json(comparisons, typed)
    elif format == "csv":
        made = _tables(comparisons, names or [MAIN_TABLE], typed, markup.CSV_STYLE)
        if any(found.lacks_intervals for found in made):
            _warn_of_intervals(comparisons)
        text = markup.as_csv(made)
    elif format == "latex":
        made = _trimmed(_tables(comparisons, names or [MAIN_TABLE], typed, style))
        text = latex.as_latex(made, label=label, tabular=tabular)
    elif format == "html":
        text = _page(comparisons, names, typed, style, pictures)
    else:
        text = _text(comparisons, names, typed, style, is_markdown=format == "markdown")
    if target:
        write_atomically(target, text)
    if figures and not any(comparison.corruptions for comparison in comparisons):
        warn("No figure is drawn: they are of corrupted conditions, and no result holds one.")
    elif figures:
        from evaluator.reports.figures import write_figures

        write_figures(comparisons, Path(figures), plain=plain_figures)
        note(f"The figures are in {figures}.")
    if failures:
        error = DropError("\n  ".join([f"The gate of {max_drop:g} points fails:", *failures]))
        error.report = text
        raise error
    if max_drop is not None:
        titles = " or ".join(dict.fromkeys(found.metric.title for found in comparisons))
        note(f"No score is more than {max_drop:g} points below the baseline's, in {titles}.")
    return text


def _checked_format(format: str | None, out: Path | None, sources: list[Path | Result]) -> str:
    if not sources:
        raise InputError("A report needs at least one result.")
    files = [source.resolve() for source in sources if isinstance(source, Path)]
    if out and (out.suffix == ".h5" or out.resolve() in files):
        raise InputError(f"--out is the report's file, and {out} is the name of a result.")
    suffix = (out.suffix.lower() if out else "") or ".txt"
    if format is None and suffix not in FORMAT_BY_SUFFIX:
        raise InputError(f"End --out in one of {', '.join(FORMAT_BY_SUFFIX)}, or give a --format.")
    format = format or FORMAT_BY_SUFFIX[suffix]
    check_choice("format", format, FORMAT_BY_SUFFIX.values())
    return format


def _check_latex_options(format: str, label: str | None, tabular: bool) -> None:
    if (label or tabular) and format != "latex":
        raise InputError("--label and --tabular are for LaTeX: add --format latex.")
    if label and (tabular or not re.fullmatch(r"[\w:./+-]+", label, re.ASCII)):
        raise InputError("--label is a plain key such as tab:lip-c, and a tabular alone has none.")


def _new_names(rename: Mapping[str, str] | Iterable[str]) -> dict[str, str]:
    if not isinstance(rename, Mapping):
        pairs = [text.partition("=") for text in ([rename] if isinstance(rename, str) else rename)]
        if not all(equals for _, equals, _ in pairs):
            raise InputError("--rename takes OLD=NEW.")
        rename = {old.strip(): new for old, _, new in pairs}
    return {old: checked_name(new, "--rename") for old, new in rename.items()}


def _warn_of_intervals(comparisons: list[Comparison]) -> None:
    """For the formats that are read by programs. The others say it under a table."""
    for message in dict.fromkeys(text for c in comparisons for text in interval_warning(c)):
        warn(message)


def _warn(comparisons: list[Comparison], typed: list[Published]) -> None:
    for message in dict.fromkeys(text for c in comparisons for text in warnings_of(c)):
        warn(message)
    if unused := [row for row in typed if not any(_belongs(row, c) for c in comparisons)]:
        kinds = first_few(sorted({f"{row.metric} on {row.dataset}" for row in unused}))
        warn(f"{len(unused)} published rows are left out: they give {kinds}, and no table does.")


def _text(
    comparisons: list[Comparison],
    names: Sequence[str],
    typed: list[Published],
    style: Style,
    *,
    is_markdown: bool,
) -> str:
    """Print the chosen tables or, with none, each benchmark's overview."""
    of_tables = markup.as_markdown if is_markdown else terminal.as_text
    if names:
        return of_tables(_trimmed(_tables(comparisons, names, typed, style)))
    of_overviews = markup.overviews_as_markdown if is_markdown else terminal.overviews_as_text
    parts = []
    for comparison in _largest_first(comparisons):
        # Published rows are never ranked, and attacks are all that some results have.
        applies = {
            "summary": any(_belongs(row, comparison) for row in typed),
            "attacks": not comparison.corruptions and any(e.attacks for e in comparison.entries),
        }
        further = [name for name, is_so in applies.items() if is_so]
        parts.append(of_overviews([Overview(comparison, style)]))
        parts.append(of_tables(_trimmed(_tables([comparison], further, typed, style))))
    return "\n".join(filter(None, parts))


def _page(
    comparisons: list[Comparison],
    names: Sequence[str],
    typed: list[Published],
    style: Style,
    pictures: str | Path | Benchmark | None,
) -> str:
    """Make the HTML report. With chosen tables and no pictures, it has those tables alone."""
    from evaluator.reports.page import as_page

    ordered = _largest_first(comparisons)
    if names:
        made = _trimmed(_tables(comparisons, names, typed, style))
    else:
        made = [table for own in ordered for table in _folded_tables(own, typed, style)]
    opened = open_benchmark(pictures) if pictures else None
    overviews = [Overview(own, style) for own in ordered if opened or not names]
    return as_page(overviews, made, opened, are_folded=not names)


def _largest_first(comparisons: list[Comparison]) -> list[Comparison]:
    """Order the overviews as the leaderboard orders its boards, by their number of models."""
    return sorted(comparisons, key=lambda comparison: -len(comparison.entries))


def _folded_tables(comparison: Comparison, typed: list[Published], style: Style) -> list[Table]:
    """Return those of the HTML report's default tables that have something in them."""
    has_few_images = comparison.metric.is_stability and any(
        e.has_few_images for e in comparison.entries
    )
    unwanted = {
        "severities": has_few_images,
        MAIN_TABLE: not any(map(comparison.has, comparison.scopes)),
    }
    made = [
        table
        for name in FOLDED_TABLES
        if not unwanted.get(name)
        for table in _tables_named(name, comparison, typed)
        if table.has_values
    ]
    return _trimmed(tables.styled(made, [comparison], style))


def _tables(
    comparisons: list[Comparison], names: Sequence[str], typed: list[Published], style: Style
) -> list[Table]:
    """Return the chosen tables, and say why the results lack any of them."""
    made = []
    empty = dict.fromkeys(name for name in names if name != "benchmarks")
    if "benchmarks" in names:
        made += tables.styled([tables.benchmarks_table(comparisons)], comparisons, style)
    for comparison in comparisons:
        own = {n: _tables_named(n, comparison, typed) for n in names if n != "benchmarks"}
        made += tables.styled([t for found in own.values() for t in found], [comparison], style)
        empty = {name: None for name in empty if not own[name]}
    if empty:
        causes = " ".join(WHY_NO_TABLE[name] for name in empty)
        if not made:
            raise InputError(causes)
        warn(causes)
    return made


def _tables_named(name: str, comparison: Comparison, typed: list[Published]) -> list[Table]:
    rows = [row for row in typed if _belongs(row, comparison)]
    return list(tables.TABLES_BY_NAME[name](comparison, rows))


def _trimmed(made: Sequence[Table]) -> list[Table]:
    return [table.trimmed() for table in made]


def _belongs(row: Published, comparison: Comparison) -> bool:
    names = comparison.description.dataset.name.lower(), comparison.title.lower()
    return row.dataset in names and row.metric == comparison.metric.name
