"""`Table`, a table of estimates that is independent of the output format."""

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
    """The options for printing a table's numbers.

    Attributes:
        decimals: The number of decimal places.
        margins: Which values are printed with their margin of error. CSV output uses `sampled`,
            which gives margins only for means that are estimated from a sample.
    """

    decimals: int = DECIMALS
    margins: Literal["none", "sampled", "all"] = "none"


class Column(NamedTuple):
    """A table column, which shows the value or the interval of one `Estimate` in each row."""

    key: str  # the column's name in a CSV file
    heading: str
    group: str = ""
    best: Literal["highest", "lowest"] | None = "highest"
    signed: bool = False
    shows: Literal["value", "value and margin", "interval"] = "value"
    long: str = ""  # the heading to use where the group is not shown

    @property
    def is_interval(self) -> bool:
        """Whether the column shows confidence intervals instead of values."""
        return self.shows == "interval"


class Row(NamedTuple):
    """A table row, which usually holds one model's estimates."""

    label: str
    values: dict[str, Estimate]  # by column key; a missing key is a missing value
    marks: Sequence[str] = ()
    settings: str = ""
    ranked: bool = False
    doubts: Sequence[str] = ()
    sample: int | None = None
    unranked_in: Collection[str] = ()  # keys of columns in which this row cannot be the best

    @property
    def csv_marks(self) -> list[str]:
        """The row's tags, such as `partial`, and its sample size, for CSV, which has no notes."""
        return [*sample_marks(self.sample), *self.marks]

    def value(self, column: Column) -> Estimate:
        """Return the row's estimate in a column, or an all-NaN estimate if it has none."""
        return self.values.get(column.key, Estimate())


@dataclass
class Table:
    """Rows of estimates, with a title and notes. The `grid` property formats them as strings."""

    subject: str
    first_heading: str
    columns: list[Column]
    rows: list[Row]
    notes: list[str]
    metadata: dict[str, str] = field(default_factory=dict)  # CSV columns, the same in every row
    is_in_csv: bool = True  # False if it would repeat the models of another table in the CSV
    style: Style = field(default_factory=Style)

    @property
    def title(self) -> str:
        """The table's subject, followed by `(with estimates)` if any value comes from a sample."""
        return self.subject + " (with estimates)" * bool(self.sampled_values)

    @cached_property
    def grid(self) -> Grid:
        """The table as formatted strings, with the best value of each column flagged."""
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
        """Whether any column has a best value, which is printed in bold."""
        return bool(self._bests)

    def attachments(self, column: Column, estimate: Estimate) -> dict[str, float]:
        """Return the standard deviation and margin of error to print next to a value, if any.

        The keys are `std` and `margin`, as in a CSV file's column names.
        """
        has_margin = {
            "none": False,
            "sampled": estimate.is_sampled and column.shows == "value and margin",
            "all": not self._has_interval_columns,
        }[self.style.margins]
        found = {} if column.is_interval else {"std": estimate.deviation}
        found |= {"margin": estimate.margin} if has_margin else {}
        return {name: number for name, number in found.items() if not math.isnan(number)}

    def attached_to(self, column: Column) -> list[str]:
        """Return which of `std` and `margin` are printed next to any value in a column."""
        shown = {name for row in self.rows for name in self.attachments(column, row.value(column))}
        return [name for name in ("std", "margin") if name in shown]

    @property
    def sampled_values(self) -> list[Estimate]:
        """The table's values that are estimates from a run with `--sample`."""
        return [own for _, own in self._estimates() if own.is_sampled and not math.isnan(own.value)]

    @property
    def has_margins(self) -> bool:
        """Whether any value is printed with its margin of error."""
        return any("margin" in self.attached_to(column) for column in self.columns)

    @property
    def has_intervals(self) -> bool:
        """Whether any confidence interval is printed, as a range or as a margin of error."""
        return self.has_margins or any(map(self._has_interval, self.rows))

    @property
    def lacks_intervals(self) -> bool:
        """Whether a confidence interval that a reader would expect is missing from the table.

        In a table with interval columns, this means that a measured row has none. In other tables,
        it means that a sampled value has no margin of error.
        """
        if self._has_interval_columns:
            return not all(self._has_interval(r) for r in self.rows if "published" not in r.marks)
        return any(math.isnan(estimate.margin) for estimate in self.sampled_values)

    @property
    def has_values(self) -> bool:
        """Whether the table has at least one cell that is not empty."""
        return any(self._is_known(column, estimate) for column, estimate in self._estimates())

    def trimmed(self) -> "Table":
        """Return the table without its empty columns, and without empty rows that have no tag."""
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
        """Tell whether a row has a column's best value. Values that round alike are tied."""
        best = self._bests.get(column.key)
        if best is None or not _competes(row, column):
            return False
        decimals = self.style.decimals
        return round(best, decimals) == round(row.value(column).value, decimals)

    @cached_property
    def _bests(self) -> dict[str, float]:
        """The best value of each column that has two or more ranked rows. A gain must exceed 0."""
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
