"""Count how one prediction meets its label."""

import numpy as np

from manifests.errors import FileFault
from manifests.jit import kernel

WORD = 8


def confusion_matrix(
    label: np.ndarray, prediction: np.ndarray, classes: int, name: object
) -> np.ndarray:
    """int64 (true class, predicted class), for integer maps of one shape. Truth 255 is dropped."""
    ids = prediction
    if ids.dtype != np.uint8:
        ids = np.where((ids >= 0) & (ids < classes), ids, np.uint8(classes)).astype(np.uint8)
    matrix = np.zeros((classes + 1, classes + 1), np.int64)
    if _count(label.ravel(), ids.ravel(), matrix):
        stray = prediction[(label < classes) & (ids >= classes)][0]
        cause = (
            f"predicts a value outside the classes 0 to {classes - 1} on a labelled pixel; "
            "save this data set's class ids, not grey levels"
        )
        raise FileFault(cause, name, f"value {stray}")
    return matrix[:classes, :classes]


@kernel
def _count(truth: np.ndarray, prediction: np.ndarray, matrix: np.ndarray) -> int:
    """Add each pixel to `matrix`, whose last row and column take all values past the classes.

    Maps are mostly long runs, so eight pixels are compared at once with the eight before, and a
    repeated word is counted only once. Returns the labelled pixels with no valid prediction.
    """
    other = len(matrix) - 1
    words = len(truth) // WORD
    true_words = truth[: words * WORD].view(np.uint64)
    predicted_words = prediction[: words * WORD].view(np.uint64)
    start = 0
    while start < words:
        end = start + 1
        while (
            end < words
            and true_words[end] == true_words[start]
            and predicted_words[end] == predicted_words[start]
        ):
            end += 1
        for pixel in range(start * WORD, (start + 1) * WORD):
            matrix[min(truth[pixel], other), min(prediction[pixel], other)] += end - start
        start = end
    for pixel in range(words * WORD, len(truth)):
        matrix[min(truth[pixel], other), min(prediction[pixel], other)] += 1
    return matrix[:other, other].sum()
