"""Turning the notes that several tables share into numbered footnotes, which are printed once."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from evaluator.reports.table import BOLD_NOTE, Table


class Noted(NamedTuple):
    """A table with its warnings, its own notes, and the numbers of the footnotes that it cites."""

    table: Table
    doubts: list[str]
    own_notes: list[str]
    footnotes: list[int]  # the numbers of the notes that it shares with other tables

    @property
    def lines(self) -> list[str]:
        """The text under the table: its warnings, its own notes, and a pointer to its footnotes."""
        numbers = ", ".join(map(str, self.footnotes))
        reference = f"See note{'s' * (len(self.footnotes) > 1)} {numbers}."
        return [*self.doubts, *self.own_notes, *[reference] * bool(self.footnotes)]


def footnoted(tables: Sequence[Table], *, has_bold: bool = True) -> tuple[list[Noted], list[str]]:
    """Return each table with its own notes, and a list of the footnotes that several tables share.

    A warning about a result never becomes a footnote. It is printed under the first table that has
    it.
    """
    doubts = tuple(doubt for table in tables for row in table.rows for doubt in row.doubts)
    notes = [
        list(dict.fromkeys([*t.notes, *[BOLD_NOTE] * (has_bold and t.has_bold)])) for t in tables
    ]
    counts = Counter(note for own in notes for note in own)
    shared = [note for note, count in counts.items() if count > 1 and not note.endswith(doubts)]
    noted = []
    said = set(shared)
    for table, own in zip(tables, notes, strict=True):
        unsaid = [note for note in own if note not in said]
        said.update(own)
        found = Noted(
            table,
            [note for note in unsaid if note.endswith(doubts)],
            [note for note in unsaid if not note.endswith(doubts)],
            [number for number, note in enumerate(shared, 1) if note in own],
        )
        noted.append(found)
    return noted, shared
