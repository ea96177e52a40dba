"""A table, apart from how it is printed."""

import itertools
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple

from evaluator.metrics.jackknife import Estimate
from evaluator.reports.numbers import MISSING, interval_text, margin_text, value_text
from manifests.support.parallel import in_blocks


class Column(NamedTuple):
    """A table's column, which shows one part of each row's `Estimate`."""

    key: str  # its name in a CSV file
    heading: str
    group: str = ""
    best: Literal["highest", "lowest"] | None = "highest"
    signed: bool = False
    shows: Literal["value", "value and margin", "interval"] = "value"

    @property
    def is_interval(self) -> bool:
        return self.shows == "interval"

    def text(self, estimate: Estimate) -> str:
        if self.is_interval:
            return interval_text(estimate, signed=self.signed) or MISSING
        if math.isnan(estimate.value):
            return MISSING
        attached = self.attachments(estimate)
        deviation = f" ± {estimate.deviation:.2f}" if "std" in attached else ""
        margin = f" ({margin_text(estimate)})" if "margin" in attached else ""
        return value_text(estimate, signed=self.signed) + deviation + margin

    def attachments(self, estimate: Estimate) -> dict[str, float]:
        """Return the numbers that are printed beside a value, by their names in a CSV file."""
        found = {} if self.is_interval else {"std": estimate.deviation}
        if self.shows == "value and margin" and estimate.is_sampled:
            found["margin"] = estimate.margin
        return {name: number for name, number in found.items() if not math.isnan(number)}

    def shows_interval_of(self, estimate: Estimate) -> bool:
        """Tell whether the column prints this estimate's interval, by its ends or its margin."""
        has_ends = self.is_interval and not math.isnan(estimate.low)
        return has_ends or "margin" in self.attachments(estimate)


class Row(NamedTuple):
    label: str
    values: dict[str, Estimate]  # by column key; a missing key is a missing value
    marks: Sequence[str] = ()
    settings: str = ""
    ranked: bool = False
    doubts: Sequence[str] = ()
    unranked_in: Collection[str] = ()  # the keys of columns in which it is not ranked after all

    @property
    def marked_label(self) -> str:
        return f"{self.label} ({', '.join(self.marks)})" if self.marks else self.label

    def value(self, column: Column) -> Estimate:
        return self.values.get(column.key, Estimate())


class Cell(NamedTuple):
    text: str
    is_best: bool


@dataclass
class Table:
    title: str
    first_heading: str
    columns: list[Column]
    rows: list[Row]
    notes: list[str]
    metadata: dict[str, str] = field(default_factory=dict)  # what each line of a CSV file repeats
    is_in_csv: bool = True  # not if it would give the models of another table second rows

    @property
    def groups(self) -> list[tuple[str, list[Column]]]:
        return [(k, list(run)) for k, run in itertools.groupby(self.columns, lambda c: c.group)]

    @property
    def has_groups(self) -> bool:
        return any(column.group for column in self.columns)

    @property
    def all_notes(self) -> list[str]:
        """With what bold means, for the formats that have it."""
        has_bold = any(cell.is_best for row in self.rows for cell in self.cells(row))
        return [*self.notes, *["Bold: the best of the ranked rows."] * has_bold]

    @property
    def width(self) -> int:
        """In columns of one number."""
        return sum(1 + c.is_interval + len(self.attachments(c)) for c in self.columns)

    def attachments(self, column: Column) -> list[str]:
        """Return which of `std` and `margin` a column shows in any row."""
        shown = {name for row in self.rows for name in column.attachments(row.value(column))}
        return [name for name in ("std", "margin") if name in shown]

    @property
    def has_intervals(self) -> bool:
        return any(map(self._has_interval, self.rows))

    @property
    def lacks_intervals(self) -> bool:
        """Whether a row's interval columns are empty, or an estimate has no margin beside it."""
        if any(column.is_interval for column in self.columns):
            return not all(self._has_interval(r) for r in self.rows if "published" not in r.marks)
        cells = ((column, row.value(column)) for column in self.columns for row in self.rows)
        return any(own.is_sampled and not column.shows_interval_of(own) for column, own in cells)

    def _has_interval(self, row: Row) -> bool:
        return any(column.shows_interval_of(row.value(column)) for column in self.columns)

    @property
    def has_values(self) -> bool:
        return any(c.text(row.value(c)) != MISSING for c in self.columns for row in self.rows)

    def trimmed(self) -> "Table":
        """Without the columns and the unmarked rows that have no value."""
        columns = [c for c in self.columns if any(c.text(r.value(c)) != MISSING for r in self.rows)]
        rows = [
            r for r in self.rows if r.marks or any(c.text(r.value(c)) != MISSING for c in columns)
        ]
        return replace(self, columns=columns, rows=rows) if columns else self

    def panels(self, width: int) -> list["Table"]:
        """Itself in parts of at most so many columns."""
        size = math.ceil(len(self.columns) / math.ceil(len(self.columns) / width))
        return [replace(self, columns=list(part)) for part in in_blocks(self.columns, size)]

    def cells(self, row: Row) -> list[Cell]:
        return [Cell(c.text(row.value(c)), self._is_best(row, c)) for c in self.columns]

    def _is_best(self, row: Row, column: Column) -> bool:
        """Values that print alike are tied."""
        best = self._bests.get(column.key)
        if best is None or not _competes(row, column):
            return False
        return round(best, 2) == round(row.value(column).value, 2)

    @cached_property
    def _bests(self) -> dict[str, float]:
        """Among two or more ranked rows. A gain must also beat the baseline's own 0."""
        bests = {}
        for column in self.columns:
            values = (row.value(column).value for row in self.rows if _competes(row, column))
            rivals = [value for value in values if not math.isnan(value)]
            if column.best and len(rivals) > 1:
                best = max(rivals) if column.best == "highest" else min(rivals)
                if not column.signed or round(best, 2) > 0:
                    bests[column.key] = best
        return bests


def _competes(row: Row, column: Column) -> bool:
    return row.ranked and column.key not in row.unranked_in
