"""Marks, such as `partial` or `extra data`, and how a table shows them without changing a name.

A note under the table lists each mark. A row that cannot be taken at face value also has a dagger.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

DAGGER = "†"
EXTRA_DATA = "extra data"
UNVERIFIED = "unverified"
# How the note begins for each of the marks that need no dagger.
PLAIN_MARKS = {
    EXTRA_DATA: "Trained with extra data",
    UNVERIFIED: "Unverified, because the masks did not name their benchmark",
}


def runs_mark(runs: int) -> str:
    """Return the mark of a row that is the mean of several runs."""
    return f"{runs} runs"


def sample_marks(sample: int | None) -> list[str]:
    """Return the mark of a sampled result, for a file that has no notes."""
    return [f"estimate at K = {sample}"] if sample else []


def labelled(label: str, marks: Iterable[str]) -> str:
    """Return a row's name, with a dagger if one of its marks calls for care."""
    return label + DAGGER * bool(_serious(marks))


def mark_notes(rows: Iterable[tuple[str, Sequence[str]]]) -> list[str]:
    """Return the notes that list the marks of these rows, which are names with their marks."""
    serious, plain = defaultdict(list), defaultdict(list)
    for label, marks in rows:
        if own := _serious(marks):
            serious[", ".join(own)].append(label)
        for mark in (mark for mark in marks if mark not in own):
            plain[PLAIN_MARKS.get(mark, f"Each of these is the mean of {mark}")].append(label)
    return [
        *(f"{DAGGER} {', '.join(labels)}: {marks}." for marks, labels in serious.items()),
        *(f"{start}: {', '.join(labels)}." for start, labels in plain.items()),
    ]


def _serious(marks: Iterable[str]) -> list[str]:
    return [mark for mark in marks if not (mark in PLAIN_MARKS or mark.endswith(" runs"))]
