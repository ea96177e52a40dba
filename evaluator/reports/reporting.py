"""The `report` function, which compares results, chooses tables and renders them in one format."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from evaluator.choices import FORMAT_BY_SUFFIX, MOST_DECIMALS, TABLES
from evaluator.measures.boundary import Boundary
from evaluator.measures.confidence import Confidence
from evaluator.metrics.segmentation import Metric
from evaluator.reports import latex, markup, tables, terminal
from evaluator.reports.comparison import Comparison
from evaluator.reports.gate import DropError, gate_failures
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
# By default, an HTML report shows these tables collapsed, after its charts.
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
    "attacks": "No result includes an adversarial attack. `evaluator run --attack pgd` adds one.",
    "extras": (
        "No result includes an extra corruption. Build the benchmark with `--extras`, and then "
        "run the model on it."
    ),
    "confidence": f"No result has the confidence measure. {how_to_get(Confidence())}",
    "boundaries": f"No result has Boundary IoU. {how_to_get(Boundary())}",
    "sizes": (
        "Scores by subject size need three images or more, and a dataset with a background class."
    ),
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
    """Compare results, and report which model is most robust and which corruptions hurt it most.

    With `table`, the report gives the chosen tables, such as those of the paper. The keyword
    options match the flags of `evaluator report`.

    Args:
        results: One or more results. Each is a `Result`, a result file, a folder of result files,
            or the name of a result that ships with the package.
        table: The tables to give: any of `summary`, `corruptions`, `severities`, `extras`,
            `classes`, `metrics`, `confidence`, `boundaries`, `sizes`, `attacks` and `benchmarks`.
        metric: The metric to report, such as `miou` or `f1`. On a benchmark with no labels, the
            default becomes `stability`.
        baseline: The model against which paired gains and mCE are computed. Give the name of a row
            in the report. You can also give a `Result`, a result file or a shipped result such as
            `dinov2-small-pascal`, which is then added as a row.
        seeds: Merge the results that have the same name into one row, which shows their mean ±
            standard deviation.
        rename: New names for rows, as a mapping from old name to new name, or as `OLD=NEW` strings.
        order: The names of the rows to list first, in that order.
        absent_classes: How to treat a class that occurs in no label. `exclude` leaves it out of the
            means, `zero` counts it as 0 in mIoU, and `skip` leaves it out if it is also never
            predicted.
        published: A CSV file of scores copied from papers, which are added as unranked rows. The
            value `paper` adds the scores from the paper that defines these benchmarks.
        format: `text`, `json`, `csv`, `markdown`, `latex` or `html`. By default, the suffix of
            `out` decides, and without `out` the format is `text`.
        decimals: The number of decimal places in tables. CSV and JSON are never rounded.
        intervals: Print each score's margin of error next to it, in tables that have no interval
            column.
        label: The `\\label` of a LaTeX table.
        tabular: Give only the LaTeX `tabular` environment, so that you can wrap it in your own
            table and caption.
        out: A file to write the report to.
        figures: A folder to save the figures in, as PNG and PDF files.
        plain_figures: Draw the figures with no title or footer.
        pictures: The benchmark that the results were scored on. With it, an HTML report embeds
            pictures of each model's worst cases. The predicted masks of `NAME.h5` must be saved
            next to that file, in the folder `NAME-masks`.
        max_drop: The most points by which a score may be below the baseline's. A larger drop raises
            `DropError`, and so does a result that lacks a condition or an attack that the baseline
            has.
        judge: Limit the `max_drop` check to these conditions, corruptions, corruption groups or
            attacks. The clean images are always checked. A number from 1 to 5 keeps only that
            severity.

    Returns:
        The text of the report. If `table` is not given, text, Markdown and HTML reports open with
        the conclusion in words, and LaTeX and CSV reports give the `corruptions` table.

    Raises:
        DropError: A result fails the `max_drop` check.
        InputError: A result cannot be read, or an option is invalid or does not suit the results.

    Examples:
        >>> print(evaluator.report("results", baseline="SCHP", seeds=True, table="summary"))
    """
    sources = sources_of(results)
    target = None if out is None else Path(out)
    format = _checked_format(format, target, sources)
    _check_latex_options(format, label, tabular)
    if pictures and format != "html":
        raise InputError("--pictures works only for an HTML report. Add --out report.html.")
    if max_drop is not None and not max_drop >= 0:
        raise InputError(f"max_drop must be a number of points, 0 or more, not {max_drop}.")
    if max_drop is not None and baseline is None:
        raise InputError("max_drop needs a baseline to compare with. Add --baseline.")
    judged = judge.replace(",", " ").split() if isinstance(judge, str) else [*map(str, judge or ())]
    if judged and max_drop is None:
        raise InputError("--judge selects the conditions that --max-drop checks. Add --max-drop.")
    names = [table] if isinstance(table, str) else table
    for name in names:
        check_choice("table", name, TABLES)
    if decimals not in range(MOST_DECIMALS + 1):
        raise InputError(f"decimals must be an integer from 0 to {MOST_DECIMALS}, not {decimals}.")
    style = Style(int(decimals), "all" if intervals else "none")
    paper_rows = read_published(published) if published else []
    comparisons = compare(
        sources,
        Metric(metric, absent_classes),
        baseline=baseline,
        seeds=seeds,
        rename=_new_names(rename),
        order=[order] if isinstance(order, str) else order,
    )
    failures = [] if max_drop is None else gate_failures(comparisons, max_drop, judged)
    _warn(comparisons, paper_rows)

    if format == "json":
        _warn_of_intervals(comparisons)
        text = as_json(comparisons, paper_rows)
    elif format == "csv":
        made = _tables(comparisons, names or [MAIN_TABLE], paper_rows, markup.CSV_STYLE)
        if any(found.lacks_intervals for found in made):
            _warn_of_intervals(comparisons)
        text = markup.as_csv(made)
    elif format == "latex":
        made = _trimmed(_tables(comparisons, names or [MAIN_TABLE], paper_rows, style))
        text = latex.as_latex(made, label=label, tabular=tabular)
    elif format == "html":
        text = _page(comparisons, names, paper_rows, style, pictures)
    else:
        text = _text(comparisons, names, paper_rows, style, is_markdown=format == "markdown")
    if target:
        write_atomically(target, text)
    if figures and not any(comparison.corruptions for comparison in comparisons):
        warn("No figure is drawn, because the figures show corrupted scores and no result has any.")
    elif figures:
        from evaluator.reports.figures import write_figures

        write_figures(comparisons, Path(figures), plain=plain_figures)
        note(f"The figures are in {figures}.")
    if failures:
        error = DropError(
            "\n  ".join(
                [f"The check against the baseline (--max-drop {max_drop:g}) failed:", *failures]
            )
        )
        error.report = text
        raise error
    if max_drop is not None:
        titles = " or ".join(dict.fromkeys(found.metric.title for found in comparisons))
        note(f"The check passed: no {titles} is below the baseline's by more than {max_drop:g}.")
    return text


def _checked_format(format: str | None, out: Path | None, sources: list[Path | Result]) -> str:
    if not sources:
        raise InputError("A report needs at least one result.")
    files = [source.resolve() for source in sources if isinstance(source, Path)]
    if out and (out.suffix == ".h5" or out.resolve() in files):
        raise InputError(
            f"The report cannot be written to {out}, because that is the name of a result file. "
            "Choose another --out."
        )
    suffix = (out.suffix.lower() if out else "") or ".txt"
    if format is None and suffix not in FORMAT_BY_SUFFIX:
        raise InputError(
            "The report's format cannot be inferred from its file name. End --out in one of "
            f"{', '.join(FORMAT_BY_SUFFIX)}, or give a --format."
        )
    format = format or FORMAT_BY_SUFFIX[suffix]
    check_choice("format", format, FORMAT_BY_SUFFIX.values())
    return format


def _check_latex_options(format: str, label: str | None, tabular: bool) -> None:
    if (label or tabular) and format != "latex":
        raise InputError("--label and --tabular are for LaTeX: add --format latex.")
    if label and (tabular or not re.fullmatch(r"[\w:./+-]+", label, re.ASCII)):
        raise InputError(
            "--label must be a plain LaTeX key such as tab:lip-c, and cannot be combined with "
            "--tabular."
        )


def _new_names(rename: Mapping[str, str] | Iterable[str]) -> dict[str, str]:
    if not isinstance(rename, Mapping):
        pairs = [text.partition("=") for text in ([rename] if isinstance(rename, str) else rename)]
        if not all(equals for _, equals, _ in pairs):
            raise InputError("Each --rename value must have the form OLD=NEW.")
        rename = {old.strip(): new for old, _, new in pairs}
    return {old: checked_name(new, "--rename") for old, new in rename.items()}


def _warn_of_intervals(comparisons: list[Comparison]) -> None:
    """Warn about missing confidence intervals, for JSON and CSV. Other formats print a note."""
    for message in dict.fromkeys(text for c in comparisons for text in interval_warning(c)):
        warn(message)


def _warn(comparisons: list[Comparison], paper_rows: list[Published]) -> None:
    """Warn about problems with the results, and about published rows that match no table."""
    for message in dict.fromkeys(text for c in comparisons for text in warnings_of(c)):
        warn(message)
    if unused := [
        row for row in paper_rows if not any(_matches_comparison(row, c) for c in comparisons)
    ]:
        kinds = first_few(sorted({f"{row.metric} on {row.dataset}" for row in unused}))
        warn(
            f"{len(unused)} published rows are left out, because no result in this report has the "
            f"same metric and dataset. Those rows give {kinds}."
        )


def _text(
    comparisons: list[Comparison],
    names: Sequence[str],
    paper_rows: list[Published],
    style: Style,
    *,
    is_markdown: bool,
) -> str:
    """Render the chosen tables as text or Markdown or, by default, each benchmark's overview."""
    of_tables = markup.as_markdown if is_markdown else terminal.as_text
    if names:
        return of_tables(_trimmed(_tables(comparisons, names, paper_rows, style)))
    of_overviews = markup.overviews_as_markdown if is_markdown else terminal.overviews_as_text
    parts = []
    for comparison in _largest_first(comparisons):
        # The overview shows neither published rows nor attacks. So add a table for published rows,
        # and one for results that have attacks but no corruptions.
        applies = {
            "summary": any(_matches_comparison(row, comparison) for row in paper_rows),
            "attacks": not comparison.corruptions and any(e.attacks for e in comparison.entries),
        }
        added_tables = [name for name, is_so in applies.items() if is_so]
        parts.append(of_overviews([Overview(comparison, style)]))
        parts.append(of_tables(_trimmed(_tables([comparison], added_tables, paper_rows, style))))
    return "\n".join(filter(None, parts))


def _page(
    comparisons: list[Comparison],
    names: Sequence[str],
    paper_rows: list[Published],
    style: Style,
    pictures: str | Path | Benchmark | None,
) -> str:
    """Render the HTML report. If tables are chosen and pictures are not, it has only the tables."""
    from evaluator.reports.page import as_page

    ordered = _largest_first(comparisons)
    if names:
        made = _trimmed(_tables(comparisons, names, paper_rows, style))
    else:
        made = [table for own in ordered for table in _folded_tables(own, paper_rows, style)]
    opened = open_benchmark(pictures) if pictures else None
    overviews = [Overview(own, style) for own in ordered if opened or not names]
    return as_page(overviews, made, opened, are_folded=not names)


def _largest_first(comparisons: list[Comparison]) -> list[Comparison]:
    """Sort the comparisons by their number of models, largest first, as the leaderboard does."""
    return sorted(comparisons, key=lambda comparison: -len(comparison.entries))


def _folded_tables(
    comparison: Comparison, paper_rows: list[Published], style: Style
) -> list[Table]:
    """Return the tables that an HTML report shows by default, leaving out any with no values."""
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
        for table in _tables_named(name, comparison, paper_rows)
        if table.has_values
    ]
    return _trimmed(tables.styled(made, [comparison], style))


def _tables(
    comparisons: list[Comparison], names: Sequence[str], paper_rows: list[Published], style: Style
) -> list[Table]:
    """Build the chosen tables, and warn about any for which the results have no data.

    If none of the tables can be built, raise `InputError` instead.
    """
    made = []
    empty = dict.fromkeys(name for name in names if name != "benchmarks")
    if "benchmarks" in names:
        made += tables.styled([tables.benchmarks_table(comparisons)], comparisons, style)
    for comparison in comparisons:
        own = {n: _tables_named(n, comparison, paper_rows) for n in names if n != "benchmarks"}
        made += tables.styled([t for found in own.values() for t in found], [comparison], style)
        empty = {name: None for name in empty if not own[name]}
    if empty:
        causes = " ".join(WHY_NO_TABLE[name] for name in empty)
        if not made:
            raise InputError(causes)
        warn(causes)
    return made


def _tables_named(name: str, comparison: Comparison, paper_rows: list[Published]) -> list[Table]:
    rows = [row for row in paper_rows if _matches_comparison(row, comparison)]
    return list(tables.TABLES_BY_NAME[name](comparison, rows))


def _trimmed(made: Sequence[Table]) -> list[Table]:
    return [table.trimmed() for table in made]


def _matches_comparison(row: Published, comparison: Comparison) -> bool:
    """Tell whether a published row has the same dataset and metric as a comparison."""
    names = comparison.description.dataset.name.lower(), comparison.title.lower()
    return row.dataset in names and row.metric == comparison.metric.name
