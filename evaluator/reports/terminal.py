"""Rendering of a report as plain text, in lines of at most 100 characters."""

import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from rich.cells import cell_len, chop_cells

from evaluator.measures.boundary import Boundary
from evaluator.measures.confidence import Confidence
from evaluator.reports.footnotes import footnoted
from evaluator.reports.grid import ColumnHeading, Grid, arranged, split
from evaluator.reports.overview import Overview
from evaluator.reports.table import Table

WIDTH = 100
WIDEST_LABEL = 50
GAP = "  "
# An overview may take this many lines for its first model, and this many for each other one.
# If a bulleted list of notes would exceed that, the notes are joined into one paragraph.
LINES_FOR_ONE_MODEL, LINES_FOR_ANOTHER = 40, 5
LEAST_IMPORTANT = ("retention", "clean_gain_interval", "weakest", "clean_gain")


def as_text(tables: Sequence[Table]) -> str:
    """Render tables as plain text. A table that is too wide is transposed, or else split."""
    noted, shared = footnoted(tables, has_bold=False)
    parts = []
    for found in noted:
        parts.append(_paragraphs([found.table.title]))
        whole = found.table.grid
        keys = {label: f"({number})" for number, label in enumerate(whole.labels, 1)}
        for grid in arranged(whole, partial(_fits_with_keys, keys=keys)):
            shown = _headed_to_fit(grid, keys)
            pairs = zip(shown.headings, grid.headings, strict=True)
            legend = [f"{key.text} is {name.text}." for key, name in pairs if key != name]
            parts.append([*_lines(shown), *_paragraphs(legend)])
        parts.append(_paragraphs(found.lines))
    if shared:
        parts.append(["Notes", *_paragraphs(f"{n}. {note}" for n, note in enumerate(shared, 1))])
    return _joined(parts)


def overviews_as_text(overviews: Sequence[Overview]) -> str:
    """Render each benchmark's conclusion, ranking and scores by corruption as plain text."""
    return "\n".join(map(_overview_text, overviews))


def _overview_text(overview: Overview) -> str:
    # A model's short key is its rank, such as #1. An unranked model gets its position, such as (3).
    keys = {
        label: f"#{number}" if number <= len(overview.contenders) else f"({number})"
        for number, label in enumerate(overview.ranking.labels, 1)
    }
    grids = split(_ranking_to_fit(overview, keys), _fits)
    if overview.by_corruption:
        grids += split(_headed_to_fit(overview.by_corruption, keys), _fits)
    body = _joined([_paragraphs([overview.opening]), *map(_lines, grids)])
    notes = [*overview.doubts, *overview.caveats, *overview.notes, _more_tables_hint(overview)]
    lines = [line for note in notes for line in _bulleted(note)]
    room = LINES_FOR_ONE_MODEL + LINES_FOR_ANOTHER * (len(keys) - 1) - body.count("\n") - 1
    return f"{body}\n{_joined([lines if len(lines) <= room else _paragraphs([' '.join(notes)])])}"


def _more_tables_hint(overview: Overview) -> str:
    """Return a hint that lists the other tables that are available for these results."""
    entries = overview.entries
    measured = {
        key for entry in entries for run in entry.runs for key in run.optional_measure_totals
    }
    applies = {
        "attacks": any(entry.attacks for entry in entries),
        "confidence": Confidence.name in measured,
        "boundaries": Boundary.name in measured,
        "summary": True,
        "severities": bool(overview.comparison.corruptions),
        "classes": True,
    }
    hint = f"For more, add --table with one of: {', '.join(n for n, a in applies.items() if a)}."
    has_twins = len({entry.provenance.name for entry in entries}) < len(entries)
    return hint + " If results of one name are seeds of one method, add --seeds." * has_twins


def _ranking_to_fit(overview: Overview, keys: Mapping[str, str]) -> Grid:
    """Prefix each model's name with its rank, and drop minor columns until the table fits."""
    grid = overview.ranking
    if len(grid.labels) > 1:
        grid = replace(grid, labels=[f"{keys[label]} {label}" for label in grid.labels])
    kept = dict(enumerate(overview.ranking_keys))
    for unwanted in LEAST_IMPORTANT:
        if not _fits(grid.columns(list(kept))):
            kept = {place: key for place, key in kept.items() if key != unwanted}
    return grid.columns(list(kept))


def _headed_to_fit(grid: Grid, keys: Mapping[str, str]) -> Grid:
    """Replace the model names that head a transposed table with short keys, if it is too wide."""
    if not grid.is_transposed or _fits(grid):
        return grid
    return replace(grid, headings=[ColumnHeading(keys[heading.text]) for heading in grid.headings])


def _fits_with_keys(grid: Grid, keys: Mapping[str, str]) -> bool:
    return _fits(_headed_to_fit(grid, keys))


def _fits(grid: Grid) -> bool:
    return _label_width(grid) + len(GAP) + _span(_widths(grid)) <= WIDTH


def _label_width(grid: Grid) -> int:
    return min(max(map(cell_len, [grid.corner, *grid.labels])), WIDEST_LABEL)


def _widths(grid: Grid) -> list[int]:
    """Return the column widths, widening a group's first column to fit the group's heading."""
    pairs = zip(grid.cell_widths, grid.headings, strict=True)
    widths = [max(width, cell_len(heading.text)) for width, heading in pairs]
    first = 0
    for name, count in grid.groups:
        widths[first] += max(0, cell_len(name) - _span(widths[first : first + count]))
        first += count
    return widths


def _span(widths: Sequence[int]) -> int:
    return sum(widths) + len(GAP) * (len(widths) - 1)


def _lines(grid: Grid) -> Iterator[str]:
    left, widths = _label_width(grid), _widths(grid)

    def line(label: str, texts: Iterable[str]) -> list[str]:
        first, *rest = _wrapped(label, left) if cell_len(label) > left else [_printable(label)]
        cells = zip(texts, widths, grid.headings, strict=True)
        padded = (_padded(text, width, right=not heading.is_text) for text, width, heading in cells)
        return [GAP.join([_padded(first, left, right=False), *padded]), *rest]

    if grid.groups:
        remaining = iter(widths)
        spans = ((name, _span([next(remaining) for _ in range(n)])) for name, n in grid.groups)
        yield GAP.join([" " * left, *(g.center(span, "─" if g else " ") for g, span in spans)])
    yield from line(grid.corner, (_printable(heading.text) for heading in grid.headings))
    yield "─" * (left + len(GAP) + _span(widths))
    for label, row in zip(grid.labels, grid.rows, strict=True):
        yield from line(label, (cell.text for cell in row))


def _joined(parts: Iterable[Iterable[str]]) -> str:
    blocks = ("".join(f"{line.rstrip()}\n" for line in part) for part in parts)
    return "\n".join(filter(None, blocks))


def _paragraphs(texts: Iterable[str]) -> Iterable[str]:
    return [line for text in texts for line in _wrapped(text, WIDTH)]


def _bulleted(text: str) -> list[str]:
    first, *rest = _wrapped(text, WIDTH - 2)
    return [f"- {first}", *(f"  {line}" for line in rest)]


def _printable(text: str) -> str:
    return "".join(char if char.isprintable() else " " for char in text)


def _wrapped(text: str, width: int) -> list[str]:
    lines = textwrap.wrap(_printable(text), width, break_on_hyphens=False)
    return [part for line in lines for part in chop_cells(line, width)] or [""]


def _padded(text: str, width: int, *, right: bool) -> str:
    space = " " * (width - cell_len(text))
    return space + text if right else text + space
