"""Print tables as CSV, Markdown, LaTeX and HTML. In each, a user's text stays text."""

import csv
import functools
import io
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

import jinja2

from evaluator.metrics.jackknife import Estimate
from evaluator.reports.footnotes import footnoted
from evaluator.reports.numbers import interval_text, margin_text, value_text
from evaluator.reports.table import Column, Table
from manifests.support.records import without_controls

LATEX_ESCAPES = {
    **{char: f"\\{char}" for char in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "–": "--",
    "±": r"$\pm$",
    "≈": r"$\approx$",
    "×": r"$\times$",
}
# Shrinks a table that is wider than the line, and leaves a narrower one alone.
LATEX_FIT = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"


def _one_line(text: str) -> str:
    return " ".join(without_controls(text).split())


def _inert(text: str) -> str:
    """A spreadsheet would run text that begins like a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def as_csv(tables: Sequence[Table]) -> str:
    """Unrounded values. Tables with the same columns share one header."""
    buffer = io.StringIO()
    previous = None
    writer = csv.writer(buffer, lineterminator="\n")
    for table in (table for table in tables if table.is_in_csv):
        header = [table.first_heading.lower()]
        attached = {column: table.attachments(column) for column in table.columns}
        for column in table.columns:
            stem = column.key.removesuffix("_interval")
            header += [f"{stem}_low", f"{stem}_high"] if column.is_interval else [column.key]
            header += [f"{column.key}_{name}" for name in attached[column]]
        header += [*table.metadata, "test_settings", "marks", "doubts"]
        if header != previous:
            writer.writerows([[]] * (previous is not None) + [list(map(_inert, header))])
        previous = header
        for row in table.rows:
            numbers = [n for c in table.columns for n in _numbers(c, row.value(c), attached[c])]
            metadata = table.metadata
            if "published" in row.marks:  # not measured on this benchmark
                metadata = metadata | {"benchmark": "", "split": "", "absent_classes": ""}
            texts = [*metadata.values(), row.settings, ", ".join(row.marks), " ".join(row.doubts)]
            cells = ["" if math.isnan(number) else float(number) for number in numbers]
            writer.writerow([_inert(row.label), *cells, *map(_inert, texts)])
    return buffer.getvalue()


def _numbers(column: Column, estimate: Estimate, attached: Sequence[str]) -> list[float]:
    if column.is_interval:
        return [estimate.low, estimate.high]
    own = column.attachments(estimate)
    return [estimate.value, *(own.get(name, math.nan) for name in attached)]


def _markdown(text: str) -> str:
    escaped = re.sub(r"([\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", _one_line(text))
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def as_markdown(tables: Sequence[Table]) -> str:
    lines = []
    noted, shared = footnoted(tables)
    for found in noted:
        table = found.table
        headings = [f"{c.group}: {c.heading}" if c.group else c.heading for c in table.columns]
        grid = [
            [_markdown(heading) for heading in [table.first_heading, *headings]],
            ["---", *["---:"] * len(headings)],
        ]
        for row in table.rows:
            cells = [f"**{text}**" if is_best else text for text, is_best in table.cells(row)]
            grid.append([_markdown(row.marked_label), *cells])
        lines += [f"### {_markdown(table.title)}", "", *(f"| {' | '.join(r)} |" for r in grid)]
        lines += ["", " ".join(map(_markdown, found.lines)), ""]
    if shared:
        numbered = (f"{number}. {_markdown(note)}" for number, note in enumerate(shared, 1))
        lines += ["### Notes", "", *numbered, ""]
    return "\n".join(lines)


def _latex(text: str) -> str:
    unjoined = re.split(r"(?<=-)(?=-)|(?<=[!?])(?=`)", _one_line(text))  # no ligatures
    return "{}".join(part.translate(str.maketrans(LATEX_ESCAPES)) for part in unjoined)


def _floating(table: Table, label: str | None) -> Iterator[str]:
    yield from (r"\begin{table*}", r"\centering")
    notes = " ".join(map(_latex_prose, table.all_notes))
    yield rf"\caption{{{_latex_prose(table.title)}. {notes}}}"
    if label:
        yield rf"\label{{{label}}}"
    yield from (r"\smallskip", LATEX_FIT, *_tabular(table), "}", r"\end{table*}", "")


def _latex_prose(text: str) -> str:
    return re.sub(
        r"(mIoU|F1|[Aa]ccuracy|Precision|Recall|[Ss]tability)\\_c\b", r"\1$_c$", _latex(text)
    )


def _latex_number(text: str) -> str:
    return re.sub(r"-(?=\d)", "$-$", _latex(text))


def _tabular(table: Table) -> Iterator[str]:
    yield from (rf"\begin{{tabular}}{{l{'r' * len(table.columns)}}}", r"\toprule")
    if table.has_groups:
        spans = []
        rules = []
        first = 2
        for group, columns in table.groups:
            spans.append(rf"\multicolumn{{{len(columns)}}}{{c}}{{{_latex(group)}}}")
            rules += [rf"\cmidrule(lr){{{first}-{first + len(columns) - 1}}}"] if group else []
            first += len(columns)
        yield from (rf" & {' & '.join(spans)} \\", " ".join(rules))
    headings = [table.first_heading, *(column.heading for column in table.columns)]
    yield " & ".join(re.sub(r"\\_c$", "$_c$", _latex(heading)) for heading in headings) + r" \\"
    yield r"\midrule"
    for row in table.rows:
        numbers = ((_latex_number(text), best) for text, best in table.cells(row))
        cells = (rf"\textbf{{{text}}}" if best else text for text, best in numbers)
        # Braces keep a leading [ or * from being read as an argument of the line break before.
        yield rf"{{{_latex(row.marked_label)}}} & " + " & ".join(cells) + r" \\"
    yield from (r"\bottomrule", r"\end{tabular}%")


def as_latex(tables: Sequence[Table], *, label: str | None = None, tabular: bool = False) -> str:
    """Several tables number their label. A bare tabular's caption is a comment."""
    lines = [
        r"% Needs \usepackage{booktabs}" if tabular else r"% Needs \usepackage{booktabs,graphicx}"
    ]
    for number, table in enumerate(tables, 1):
        if tabular:
            lines += [f"% {_one_line(text)}" for text in (table.title, *table.all_notes)]
            lines += [*_tabular(table), ""]
        else:
            lines += _floating(table, f"{label}-{number}" if label and len(tables) > 1 else label)
    return "\n".join(lines)


@functools.cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("evaluator.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"value": value_text, "interval": interval_text, "margin": margin_text}
    return environment


def render_page(template: str, **values: Any) -> str:
    return _templates().get_template(template).render(**values) + "\n"
