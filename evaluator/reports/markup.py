"""Rendering of tables as CSV and Markdown, with user text escaped against formulas and markup."""

import csv
import io
import math
import re
from collections.abc import Sequence

from evaluator.reports.footnotes import footnoted
from evaluator.reports.grid import Grid
from evaluator.reports.overview import Overview
from evaluator.reports.table import Column, Row, Style, Table
from evaluator.reports.titles import one_line

CSV_STYLE = Style(margins="sampled")


def _escape_formula(text: str) -> str:
    """Prefix an apostrophe to text that a spreadsheet would otherwise run as a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def as_csv(tables: Sequence[Table]) -> str:
    """Render tables as CSV, unrounded. Consecutive tables with the same columns share one header.

    The tables should have the style `CSV_STYLE`.
    """
    buffer = io.StringIO()
    previous = None
    writer = csv.writer(buffer, lineterminator="\n")
    for table in (table for table in tables if table.is_in_csv):
        header = [table.first_heading.lower()]
        attached = {column: table.attached_to(column) for column in table.columns}
        for column in table.columns:
            stem = column.key.removesuffix("_interval")
            header += [f"{stem}_low", f"{stem}_high"] if column.is_interval else [column.key]
            header += [f"{column.key}_{name}" for name in attached[column]]
        header += [*table.metadata, "test_settings", "marks", "doubts"]
        if header != previous:
            writer.writerows([[]] * (previous is not None) + [list(map(_escape_formula, header))])
        previous = header
        for row in table.rows:
            numbers = [n for c in table.columns for n in _numbers(table, c, row, attached[c])]
            metadata = table.metadata
            if "published" in row.marks:  # not measured on this benchmark
                metadata = metadata | {"benchmark": "", "split": "", "absent_classes": ""}
            texts = [
                *metadata.values(),
                row.settings,
                ", ".join(row.csv_marks),
                " ".join(row.doubts),
            ]
            cells = ["" if math.isnan(number) else float(number) for number in numbers]
            writer.writerow([_escape_formula(row.label), *cells, *map(_escape_formula, texts)])
    return buffer.getvalue()


def _numbers(table: Table, column: Column, row: Row, attached: Sequence[str]) -> list[float]:
    estimate = row.value(column)
    if column.is_interval:
        return [estimate.low, estimate.high]
    own = table.attachments(column, estimate)
    return [estimate.value, *(own.get(name, math.nan) for name in attached)]


def _markdown(text: str) -> str:
    escaped = re.sub(r"([\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", one_line(text))
    escaped = re.sub(r"^(\d+(?=[.)] )|(?=[-+] ))", r"\1\\", escaped)  # must not start a list
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def as_markdown(tables: Sequence[Table]) -> str:
    """Render tables and their notes as Markdown. A shared note is printed once, at the end."""
    lines = []
    noted, shared = footnoted(tables)
    for found in noted:
        lines += [f"### {_markdown(found.table.title)}", "", *_markdown_lines(found.table.grid)]
        lines += [" ".join(map(_markdown, found.lines)), ""]
    if shared:
        numbered = (f"{number}. {_markdown(note)}" for number, note in enumerate(shared, 1))
        lines += ["### Notes", "", *numbered, ""]
    return "\n".join(lines)


def overviews_as_markdown(overviews: Sequence[Overview]) -> str:
    """Render each benchmark's conclusion, ranking and scores by corruption as Markdown."""
    lines = []
    for overview in overviews:
        lines += [f"### {_markdown(overview.title)}", ""]
        lines += [_markdown(overview.verdict.answer), ""] if overview.verdict else []
        for grid in filter(None, [overview.ranking, overview.by_corruption]):
            lines += _markdown_lines(grid)
        notes = [*overview.doubts, *overview.caveats, *overview.notes, *overview.bold_notes]
        lines += [*(f"- {_markdown(note)}" for note in notes), ""]
    return "\n".join(lines)


def _markdown_lines(grid: Grid) -> list[str]:
    headings = [f"{h.group}: {h.text}" if h.group else h.text for h in grid.headings]
    rows = [
        [_markdown(heading) for heading in [grid.corner, *headings]],
        ["---", *("---" if heading.is_text else "---:" for heading in grid.headings)],
    ]
    for label, row in zip(grid.labels, grid.rows, strict=True):
        cells = (
            _markdown(text) if heading.is_text else f"**{text}**" if is_best else text
            for heading, (text, is_best) in zip(grid.headings, row, strict=True)
        )
        rows.append([_markdown(label), *cells])
    return [*(f"| {' | '.join(row)} |" for row in rows), ""]
