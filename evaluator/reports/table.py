"""A table, apart from how it is printed."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from evaluator.metrics.bootstrap import Interval

MISSING = "–"

Value = float | Interval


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
        return f"[{', '.join(texts)}]" if self.is_interval else texts[0]


class Row(NamedTuple):
    label: str
    values: dict[str, Value]  # by column key; a missing key is a missing value
    marks: Sequence[str] = ()
    settings: str = ""
    ranked: bool = False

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
    facts: dict[str, str] = field(default_factory=dict)  # what each line of a CSV file repeats

    @property
    def groups(self) -> list[tuple[str, list[Column]]]:
        return [(k, list(run)) for k, run in itertools.groupby(self.columns, lambda c: c.group)]

    @property
    def has_groups(self) -> bool:
        return any(column.group for column in self.columns)

    def cells(self, row: Row) -> list[Cell]:
        return [Cell(c.text(row.value(c)), self._is_best(row, c)) for c in self.columns]

    def _is_best(self, row: Row, column: Column) -> bool:
        """Among two or more ranked rows. Values that print alike are tied."""
        values = (other.value(column) for other in self.rows if other.ranked)
        rivals = [value for value in values if isinstance(value, float) and not math.isnan(value)]
        if column.best is None or not row.ranked or len(rivals) < 2:
            return False
        best = max(rivals) if column.best == "highest" else min(rivals)
        return column.text(best) == column.text(row.value(column))
