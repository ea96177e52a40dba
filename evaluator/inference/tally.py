"""The counts of a run as they come in: one block's, and all blocks'."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from evaluator.metrics.counts import Counts


class Tally(NamedTuple):
    """Some tasks' counts on consecutive images."""

    tasks: list[str]
    confusion: np.ndarray  # int64 (task, true class, predicted class)
    true: np.ndarray  # uint32 (image, class)
    predicted: np.ndarray  # uint32 (task, image, class), as is the next
    correct: np.ndarray
    label_hashes: np.ndarray  # S64 (image,)
    image_hashes: np.ndarray  # S64 (task, image)

    @classmethod
    def zeros(cls, tasks: Iterable[str], images: int, classes: int) -> "Tally":
        names = list(tasks)
        return cls(
            names,
            np.zeros((len(names), classes, classes), np.int64),
            np.zeros((images, classes), np.uint32),
            np.zeros((len(names), images, classes), np.uint32),
            np.zeros((len(names), images, classes), np.uint32),
            np.zeros(images, "S64"),
            np.zeros((len(names), images), "S64"),
        )

    def enter(
        self, row: int, tasks: Sequence[str], matrices: np.ndarray, hashes: list[str]
    ) -> None:
        """Add one image's confusion matrices (task, true class, predicted class)."""
        places = [self.tasks.index(name) for name in tasks]
        self.confusion[places] += matrices
        self.true[row] = matrices[0].sum(1)
        self.predicted[places, row] = matrices.sum(1)
        self.correct[places, row] = matrices.diagonal(axis1=1, axis2=2)
        self.label_hashes[row] = hashes[0]
        self.image_hashes[places, row] = hashes[1:]

    def add(self, part: "Tally", rows: Sequence[int], tasks: Iterable[str] | None = None) -> None:
        """Take those tasks, or all, from a tally of the images in `rows`."""
        self.true[rows], self.label_hashes[rows] = part.true, part.label_hashes
        for name in part.tasks if tasks is None else tasks:
            ours, theirs = self.tasks.index(name), part.tasks.index(name)
            self.confusion[ours] += part.confusion[theirs]
            self.predicted[ours, rows] = part.predicted[theirs]
            self.correct[ours, rows] = part.correct[theirs]
            self.image_hashes[ours, rows] = part.image_hashes[theirs]

    def of_rows(self, rows: Sequence[int]) -> "Tally":
        """For a tally that has counted no other images."""
        by_task = (self.predicted[:, rows], self.correct[:, rows])
        hashes = self.label_hashes[rows], self.image_hashes[:, rows]
        return Tally(self.tasks, self.confusion, self.true[rows], *by_task, *hashes)

    def counts(self, task: str) -> Counts:
        place = self.tasks.index(task)
        return Counts(self.confusion[place], self.true, self.predicted[place], self.correct[place])
