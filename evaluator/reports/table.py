"""A table of estimates, apart from the format in which it is printed."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple

from evaluator.metrics.jackknife import Estimate
from evaluator.reports.grid import Cell, ColumnHeading, Grid
from evaluator.reports.marks import labelled, sample_marks
from evaluator.reports.numbers import DECIMALS, MISSING, interval_text, value_text

BOLD_NOTE = "Bold marks the best score among the ranked models."


class Style(NamedTuple):
    """How a table's numbers are printed.

    Attributes:
        margins: Which values have their margin of error beside them. A CSV file gives those of the
            `sampled` means.
    """

    decimals: int = DECIMALS
    margins: Literal["none", "sampled", "all"] = "none"


class Column(NamedTuple):
    """A table's column, which shows one part of each row's `Estimate`."""

    key: str  # its name in a CSV file
    heading: str
    group: str = ""
    best: Literal["highest", "lowest"] | None = "highest"
    signed: bool = False
    shows: Literal["value", "value and margin", "interval"] = "value"
    long: str = ""  # the heading as it reads without its group

    @property
    def is_interval(self) -> bool:
        return self.shows == "interval"


class Row(NamedTuple):
    """A table's row, which is usually one model's."""

    label: str
    values: dict[str, Estimate]  # by column key; a missing key is a missing value
    marks: Sequence[str] = ()
    settings: str = ""
    ranked: bool = False
    doubts: Sequence[str] = ()
    sample: int | None = None
    unranked_in: Collection[str] = ()  # the keys of columns in which it is not ranked after all

    @property
    def csv_marks(self) -> list[str]:
        """The marks and the sample size. A CSV file has no notes that could give them."""
        return [*sample_marks(self.sample), *self.marks]

    def value(self, column: Column) -> Estimate:
        return self.values.get(column.key, Estimate())


@dataclass
class Table:
    """Rows of estimates, with a title and notes. `grid` has the texts that are printed."""

    subject: str
    first_heading: str
    columns: list[Column]
    rows: list[Row]
    notes: list[str]
    metadata: dict[str, str] = field(default_factory=dict)  # what each line of a CSV file repeats
    is_in_csv: bool = True  # not if it would give the models of another table second rows
    style: Style = field(default_factory=Style)

    @property
    def title(self) -> str:
        """The subject, which says so once if any value is an estimate."""
        return self.subject + " (with estimates)" * bool(self.sampled_values)

    @cached_property
    def grid(self) -> Grid:
        headings = [
            ColumnHeading(column.heading, column.group, column.long) for column in self.columns
        ]
        labels = [labelled(row.label, row.marks) for row in self.rows]
        rows = [
            [Cell(self._text(c, row.value(c)), self._is_best(row, c)) for c in self.columns]
            for row in self.rows
        ]
        return Grid(self.first_heading, headings, labels, rows)

    @property
    def has_bold(self) -> bool:
        return bool(self._bests)

    def attachments(self, column: Column, estimate: Estimate) -> dict[str, float]:
        """Return the numbers that are printed beside a value, by their names in a CSV file."""
        has_margin = {
            "none": False,
            "sampled": estimate.is_sampled and column.shows == "value and margin",
            "all": not self._has_interval_columns,
        }[self.style.margins]
        found = {} if column.is_interval else {"std": estimate.deviation}
        found |= {"margin": estimate.margin} if has_margin else {}
        return {name: number for name, number in found.items() if not math.isnan(number)}

    def attached_to(self, column: Column) -> list[str]:
        """Return which of `std` and `margin` a column shows in any row."""
        shown = {name for row in self.rows for name in self.attachments(column, row.value(column))}
        return [name for name in ("std", "margin") if name in shown]

    @property
    def sampled_values(self) -> list[Estimate]:
        """The table's values that are estimates from a run with `--sample`."""
        return [own for _, own in self._estimates() if own.is_sampled and not math.isnan(own.value)]

    @property
    def has_margins(self) -> bool:
        return any("margin" in self.attached_to(column) for column in self.columns)

    @property
    def has_intervals(self) -> bool:
        """Whether any interval is printed, by its ends or by its margin."""
        return self.has_margins or any(map(self._has_interval, self.rows))

    @property
    def lacks_intervals(self) -> bool:
        """Whether a row's interval columns are empty, or an estimate has no margin of error."""
        if self._has_interval_columns:
            return not all(self._has_interval(r) for r in self.rows if "published" not in r.marks)
        return any(math.isnan(estimate.margin) for estimate in self.sampled_values)

    @property
    def has_values(self) -> bool:
        return any(self._is_known(column, estimate) for column, estimate in self._estimates())

    def trimmed(self) -> "Table":
        """Return the table without the columns and the unmarked rows that have no value."""
        columns = [c for c in self.columns if any(self._is_known(c, r.value(c)) for r in self.rows)]
        rows = [
            r for r in self.rows if r.marks or any(self._is_known(c, r.value(c)) for c in columns)
        ]
        return replace(self, columns=columns, rows=rows) if columns else self

    def _estimates(self) -> Iterator[tuple[Column, Estimate]]:
        return ((column, row.value(column)) for column in self.columns for row in self.rows)

    @cached_property
    def _has_interval_columns(self) -> bool:
        return any(column.is_interval for column in self.columns)

    def _has_interval(self, row: Row) -> bool:
        return any(self._is_known(c, row.value(c)) for c in self.columns if c.is_interval)

    @staticmethod
    def _is_known(column: Column, estimate: Estimate) -> bool:
        return not math.isnan(estimate.low if column.is_interval else estimate.value)

    def _text(self, column: Column, estimate: Estimate) -> str:
        decimals = self.style.decimals
        if not self._is_known(column, estimate):
            return MISSING
        if column.is_interval:
            return interval_text(estimate, signed=column.signed, decimals=decimals)
        attached = self.attachments(column, estimate)
        deviation = f" ± {estimate.deviation:.{decimals}f}" if "std" in attached else ""
        margin = f" (±{estimate.margin:.{decimals}f})" if "margin" in attached else ""
        return value_text(estimate, signed=column.signed, decimals=decimals) + deviation + margin

    def _is_best(self, row: Row, column: Column) -> bool:
        """Values that print alike are tied."""
        best = self._bests.get(column.key)
        if best is None or not _competes(row, column):
            return False
        decimals = self.style.decimals
        return round(best, decimals) == round(row.value(column).value, decimals)

    @cached_property
    def _bests(self) -> dict[str, float]:
        """Each column's best among two or more ranked rows. A gain must also be above 0."""
        bests = {}
        for column in self.columns:
            values = (row.value(column).value for row in self.rows if _competes(row, column))
            rivals = [value for value in values if not math.isnan(value)]
            if column.best and len(rivals) > 1:
                best = max(rivals) if column.best == "highest" else min(rivals)
                if not column.signed or round(best, self.style.decimals) > 0:
                    bests[column.key] = best
        return bests


def _competes(row: Row, column: Column) -> bool:
    return row.ranked and column.key not in row.unranked_in
