"""A table, apart from how it is printed."""

import itertools
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from manifests.support.parallel import in_blocks

MISSING = "–"

ESTIMATED = "≈"

ATTACHMENTS = {"deviation": "std", "margin": "margin"}  # with their names in a CSV file

Interval = tuple[float, float]
Value = float | Interval


class Score(float):
    """The mean of a row's runs, with what is printed beside it."""

    deviation = math.nan  # the sample standard deviation of several runs
    margin = math.nan  # half of an estimate's 95% interval
    is_estimate = False

    @classmethod
    def of(
        cls, values: Sequence[float], *, is_estimate: bool = False, margin: float = math.nan
    ) -> "Score":
        score = cls(np.mean(values))
        if len(values) > 1:
            score.deviation = float(np.std(values, ddof=1))
        score.margin = margin
        score.is_estimate = is_estimate
        return score


class Column(NamedTuple):
    key: str  # its name in a CSV file
    heading: str
    group: str = ""
    best: Literal["highest", "lowest"] | None = "highest"
    signed: bool = False
    is_interval: bool = False

    def text(self, value: Value) -> str:
        numbers = value if isinstance(value, tuple) else (value,)
        if any(map(math.isnan, numbers)):
            return MISSING
        texts = [format(number, "+z.2f" if self.signed else "z.2f") for number in numbers]
        if isinstance(value, Score):
            deviation = "" if math.isnan(value.deviation) else f" ± {value.deviation:.2f}"
            margin = "" if math.isnan(value.margin) else f" (±{value.margin:.2f})"
            return ESTIMATED * value.is_estimate + texts[0] + deviation + margin
        return f"[{', '.join(texts)}]" if self.is_interval else texts[0]


class Row(NamedTuple):
    label: str
    values: dict[str, Value]  # by column key; a missing key is a missing value
    marks: Sequence[str] = ()
    settings: str = ""
    ranked: bool = False
    doubts: Sequence[str] = ()
    unranked_in: Collection[str] = ()  # the keys of columns in which it is not ranked after all

    @property
    def marked_label(self) -> str:
        return f"{self.label} ({', '.join(self.marks)})" if self.marks else self.label

    def value(self, column: Column) -> Value:
        return self.values.get(column.key, (math.nan, math.nan) if column.is_interval else math.nan)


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
        """Which of a score's `deviation` and `margin` the column shows in any row."""
        scores = [value for row in self.rows if isinstance(value := row.value(column), Score)]
        return [n for n in ATTACHMENTS if any(not math.isnan(getattr(s, n)) for s in scores)]

    @property
    def has_intervals(self) -> bool:
        return any(_has_interval(row.value(c)) for c in self.columns for row in self.rows)

    @property
    def lacks_intervals(self) -> bool:
        """Whether a row's interval columns are empty, or an estimate has no margin beside it."""
        if any(column.is_interval for column in self.columns):
            own_rows = (row for row in self.rows if "published" not in row.marks)
            return not all(any(map(_has_interval, row.values.values())) for row in own_rows)
        values = (row.value(column) for column in self.columns for row in self.rows)
        return any(isinstance(v, Score) and v.is_estimate and not _has_interval(v) for v in values)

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
        value = row.value(column)
        if best is None or isinstance(value, tuple) or not _competes(row, column):
            return False
        return column.text(best) == column.text(float(value))

    @cached_property
    def _bests(self) -> dict[str, float]:
        """Among two or more ranked rows. A gain must also beat the baseline's own 0."""
        bests = {}
        for column in self.columns:
            values = (row.value(column) for row in self.rows if _competes(row, column))
            rivals = [float(v) for v in values if isinstance(v, float) and not math.isnan(v)]
            if column.best and len(rivals) > 1:
                best = max(rivals) if column.best == "highest" else min(rivals)
                if not column.signed or round(best, 2) > 0:
                    bests[column.key] = best
        return bests


def _has_interval(value: Value) -> bool:
    end = value[0] if isinstance(value, tuple) else getattr(value, "margin", math.nan)
    return not math.isnan(end)


def _competes(row: Row, column: Column) -> bool:
    return row.ranked and column.key not in row.unranked_in
