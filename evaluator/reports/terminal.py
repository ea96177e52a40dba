"""Print a report as plain text, in lines of at most 100 characters."""

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from rich.cells import cell_len, chop_cells

from evaluator.reports.footnotes import footnoted
from evaluator.reports.grid import Grid, Heading, arranged, split
from evaluator.reports.overview import Overview
from evaluator.reports.table import Table

WIDTH = 100
WIDEST_LABEL = 40
GAP = "  "


def as_text(tables: Sequence[Table]) -> str:
    """Print tables. One that is too wide is transposed or, failing that, split."""
    noted, shared = footnoted(tables, has_bold=False)
    parts = []
    for found in noted:
        parts.append(_paragraphs([found.table.title]))
        for grid in arranged(found.table.grid, lambda part: _fits(_headed_to_fit(part))):
            shown = _headed_to_fit(grid)
            pairs = zip(shown.headings, grid.headings, strict=True)
            legend = [f"{key.text} is {name.text}." for key, name in pairs if key != name]
            parts.append([*_lines(shown), *_paragraphs(legend)])
        parts.append(_paragraphs(found.lines))
    if shared:
        parts.append(["Notes", *_paragraphs(f"{n}. {note}" for n, note in enumerate(shared, 1))])
    return _joined(parts)


def overviews_as_text(overviews: Sequence[Overview]) -> str:
    """Print each benchmark's answer, ranking and scores by corruption."""
    parts = []
    for overview in overviews:
        parts.append(_paragraphs([overview.opening]))
        parts += map(_lines, split(_ranking_to_fit(overview), _fits))
        if overview.by_corruption:
            parts += map(_lines, split(_headed_to_fit(overview.by_corruption), _fits))
        notes = [*overview.doubts, *overview.caveats, *overview.notes, overview.more]
        parts.append([line for note in notes for line in _bulleted(note)])
    return _joined(parts)


def _ranking_to_fit(overview: Overview) -> Grid:
    """Number the rows, and leave out the least important columns until the rest fit."""
    grid = overview.ranking
    if len(grid.labels) > 1:
        grid = replace(grid, labels=[f"#{n} {label}" for n, label in enumerate(grid.labels, 1)])
    kept = list(range(len(grid.headings)))
    for unwanted in overview.least_important:
        if not _fits(grid.columns(kept)):
            kept = [place for place in kept if place != unwanted]
    return grid.columns(kept)


def _headed_to_fit(grid: Grid) -> Grid:
    """Number the columns of a transposed grid, if their names are too long to be headings."""
    if not grid.is_transposed or _fits(grid):
        return grid
    return replace(grid, headings=[Heading(f"#{n + 1}") for n in range(len(grid.headings))])


def _fits(grid: Grid) -> bool:
    return _label_width(grid) + len(GAP) + _span(_widths(grid)) <= WIDTH


def _label_width(grid: Grid) -> int:
    return min(max(map(cell_len, [grid.corner, *grid.labels])), WIDEST_LABEL)


def _widths(grid: Grid) -> list[int]:
    """Return each column's width. The first of a group grows until the group's name fits."""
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
