"""Marks, which are short tags on a model's row, such as `partial` or `extra data`.

A table leaves the model's name as it is, and lists the marks in a note underneath. If a mark means
that the scores cannot be taken at face value, the name also gets a dagger (†).
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

DAGGER = "†"
EXTRA_DATA = "extra data"
UNVERIFIED = "unverified"
# The marks that need no dagger, each with the opening words of its note.
PLAIN_MARKS = {
    EXTRA_DATA: "Trained with extra data",
    UNVERIFIED: "Unverified, because the masks did not name their benchmark",
}


def runs_mark(runs: int) -> str:
    """Return the tag, such as `3 runs`, for a row that is the mean of several runs."""
    return f"{runs} runs"


def sample_marks(sample: int | None) -> list[str]:
    """Return the tag `estimate at K = …` for a sampled result, or an empty list otherwise.

    CSV files need this tag because they have no notes.
    """
    return [f"estimate at K = {sample}"] if sample else []


def labelled(label: str, marks: Iterable[str]) -> str:
    """Return a row's name, with a dagger added if it has a cautionary tag such as `partial`."""
    return label + DAGGER * bool(_serious(marks))


def mark_notes(rows: Iterable[tuple[str, Sequence[str]]]) -> list[str]:
    """Return the table notes that say which rows have which tags, given (name, tags) pairs."""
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
    """Return the marks that put a dagger on a row's name."""
    return [mark for mark in marks if not (mark in PLAIN_MARKS or mark.endswith(" runs"))]
