"""`Grid`, a table of formatted strings, which can be transposed or split to fit a line or page."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple


class Cell(NamedTuple):
    """One formatted table cell. A column's best value is bold in the formats that support bold."""

    text: str
    is_best: bool = False


class ColumnHeading(NamedTuple):
    """The heading of a printed column.

    Attributes:
        text: The heading itself, such as `Defocus`.
        group: A heading above it that spans adjacent columns of the same group, such as `Blur`.
        long: The heading to use where the group is not shown, such as `Defocus blur`.
        is_text: Whether the column holds words, which are aligned to the left.
    """

    text: str
    group: str = ""
    long: str = ""
    is_text: bool = False

    @property
    def alone(self) -> str:
        """The heading in a form that needs no group above it, for use as a row label."""
        return self.long or (f"{self.group}: {self.text}" if self.group else self.text)


@dataclass(frozen=True)
class Grid:
    """A table of formatted cells, with a label for each row and a heading for each column."""

    corner: str  # the heading above the row labels
    headings: Sequence[ColumnHeading]
    labels: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    is_transposed: bool = False

    @property
    def groups(self) -> list[tuple[str, int]]:
        """The name and column count of each group of adjacent columns. Empty if none is grouped."""
        runs = itertools.groupby(heading.group for heading in self.headings)
        spans = [(name, len(list(run))) for name, run in runs]
        return spans if any(name for name, _ in spans) else []

    @property
    def cell_widths(self) -> list[int]:
        """The number of characters in each column's longest cell."""
        places = range(len(self.headings))
        return [max((len(row[place].text) for row in self.rows), default=0) for place in places]

    def transposed(self, corner: str = "") -> "Grid":
        """Return the grid with its rows and columns swapped."""
        return Grid(
            corner,
            headings=[ColumnHeading(label) for label in self.labels],
            labels=[heading.alone for heading in self.headings],
            rows=list(zip(*self.rows, strict=True)),
            is_transposed=not self.is_transposed,
        )

    def columns(self, places: Sequence[int]) -> "Grid":
        """Return the grid with only the columns at these indices."""
        rows = [[row[place] for place in places] for row in self.rows]
        return replace(self, headings=[self.headings[place] for place in places], rows=rows)

    def with_column(self, heading: ColumnHeading, texts: Sequence[str]) -> "Grid":
        """Return the grid with one more column, on the right."""
        rows = [[*row, Cell(text)] for row, text in zip(self.rows, texts, strict=True)]
        return replace(self, headings=[*self.headings, heading], rows=rows)


def arranged(grid: Grid, fits: Callable[[Grid], bool]) -> list[Grid]:
    """Return a table as the fewest parts that each satisfy `fits`, transposing it if that helps.

    A table that already fits is returned unchanged, as the only item of the list.
    """
    forms = grid, grid.transposed()
    return min((split(form, fits) for form in forms), key=len)


def split(grid: Grid, fits: Callable[[Grid], bool]) -> list[Grid]:
    """Split a table by columns into the fewest similar-sized parts that each satisfy `fits`."""
    places = range(len(grid.headings))
    parts = [grid]
    for size in sorted({math.ceil(len(places) / (1 + place)) for place in places}, reverse=True):
        parts = [grid.columns(places[first : first + size]) for first in places[::size]]
        if all(map(fits, parts)):
            break
    return parts
