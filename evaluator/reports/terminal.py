"""Print tables as plain text. A table wider than the terminal continues in a panel below."""

import textwrap
from collections.abc import Iterable, Iterator, Sequence

from rich.cells import cell_len, chop_cells

from evaluator.reports.footnotes import footnoted
from evaluator.reports.table import Column, Table

WIDTH = 100
WIDEST_LABEL = 36
WIDEST_HEADING = 30
GAP = "  "


def as_text(tables: Sequence[Table], opening: Sequence[str] = ()) -> str:
    noted, shared = footnoted(tables, has_bold=False)
    parts = [_wrapped(paragraph, WIDTH) for paragraph in opening]
    parts += [[*_lines(found.table), *_paragraphs(found.lines)] for found in noted]
    if shared:
        parts.append(["Notes", *_paragraphs(f"{n}. {note}" for n, note in enumerate(shared, 1))])
    return "\n".join("".join(f"{line.rstrip()}\n" for line in part) for part in parts)


def _paragraphs(texts: Iterable[str]) -> Iterator[str]:
    return (line for text in texts for line in _wrapped(text, WIDTH))


def _wrapped(text: str, width: int) -> list[str]:
    printable = "".join(char if char.isprintable() else " " for char in text)
    lines = textwrap.wrap(printable, width, break_on_hyphens=False)
    return [part for line in lines for part in chop_cells(line, width)] or [""]


def _padded(text: str, width: int, *, right: bool = True) -> str:
    space = " " * (width - cell_len(text))
    return space + text if right else text + space


def _lines(table: Table) -> Iterator[str]:
    labels = [_wrapped(row.marked_label, WIDEST_LABEL) for row in table.rows]
    left = max(cell_len(line) for lines in [[table.first_heading], *labels] for line in lines)
    texts = {
        c: [_wrapped(c.heading, WIDEST_HEADING)[0], *(c.text(row.value(c)) for row in table.rows)]
        for c in table.columns
    }
    widths = {column: max(map(cell_len, cells)) for column, cells in texts.items()}
    blocks: list[list[Column]] = []  # a group is never split between panels
    for group, columns in table.groups:
        widths[columns[0]] += max(0, len(group) - _span(columns, widths))
        whole = group and left + _span(columns, widths) + len(GAP) <= WIDTH
        blocks += [columns] if whole else [[column] for column in columns]

    yield from _wrapped(table.title, WIDTH)
    for panel in _panels(blocks, widths, WIDTH - left - len(GAP)):
        columns = [column for block in panel for column in block]
        yield ""
        if any(column.group for column in columns):
            spans = ((block[0].group, _span(block, widths)) for block in panel)
            yield GAP.join([" " * left, *(g[:n].center(n, "─" if g else " ") for g, n in spans)])
        for index, lines in enumerate([[table.first_heading], *labels]):
            cells = (_padded(texts[column][index], widths[column]) for column in columns)
            yield GAP.join([_padded(lines[0], left, right=False), *cells])
            yield from lines[1:]
            if index == 0:
                yield "─" * (left + len(GAP) + _span(columns, widths))
    yield ""


def _span(columns: Sequence[Column], widths: dict[Column, int]) -> int:
    return sum(widths[column] for column in columns) + len(GAP) * (len(columns) - 1)


def _panels(
    blocks: list[list[Column]], widths: dict[Column, int], room: int
) -> Iterator[list[list[Column]]]:
    panel: list[list[Column]] = []
    for block in blocks:
        if panel and _span([column for part in [*panel, block] for column in part], widths) > room:
            yield panel
            panel = []
        panel.append(block)
    yield panel
