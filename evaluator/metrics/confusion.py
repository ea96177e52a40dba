"""The confusion matrix of one predicted mask against its label."""

import numpy as np

from manifests.support.errors import FileError, advice
from manifests.support.jit import kernel

WORD = 8  # uint8 pixels in one uint64
LOW_BYTE = np.uint64(0xFF)
EVERY_BYTE = np.uint64(0x0101010101010101)


def confusion_matrix(
    label: np.ndarray, prediction: np.ndarray, classes: int, name: object
) -> np.ndarray:
    """Count the pixels of each (true class, predicted class) pair, as an int64 matrix.

    `label` and `prediction` are integer maps of the same shape. Pixels labelled 255 are ignored. A
    prediction that is not a class id on a labelled pixel raises a `FileError` about the file
    `name`.
    """
    ids = prediction
    if ids.dtype != np.uint8:
        ids = np.where((ids >= 0) & (ids < classes), ids, np.uint8(classes)).astype(np.uint8)
    matrix = np.zeros((classes + 1, classes + 1), np.int64)
    if _count(label.ravel(), ids.ravel(), matrix):
        stray = prediction[(label < classes) & (ids >= classes)][0]
        cause = (
            f"predicts a value outside the classes 0 to {classes - 1} on a labelled pixel; "
            "save class ids, not grey levels"
            + advice("; for the label files' values, pass --stored-values")
        )
        raise FileError(cause, name, f"value {stray}")
    return matrix[:classes, :classes]


@kernel
def _count(truth: np.ndarray, prediction: np.ndarray, matrix: np.ndarray) -> int:
    """Add each pixel to `matrix`, and return how many labelled pixels have an invalid prediction.

    The last row and column of `matrix` collect all values that are not class ids. Masks are mostly
    long runs of one (true, predicted) pair, so eight pixels are compared with the current pair at
    once.
    """
    other = np.uint64(len(matrix) - 1)
    words = len(truth) // WORD
    true_words = truth[: words * WORD].view(np.uint64)
    predicted_words = prediction[: words * WORD].view(np.uint64)
    true = predicted = np.uint64(0)
    run = 0
    for word in range(words):
        true_word, predicted_word = true_words[word], predicted_words[word]
        if (true_word ^ true * EVERY_BYTE) | (predicted_word ^ predicted * EVERY_BYTE) == 0:
            run += WORD
            continue
        matrix[min(true, other), min(predicted, other)] += run
        run = 0
        for byte in range(WORD):
            shift = np.uint64(8 * byte)
            true, predicted = true_word >> shift & LOW_BYTE, predicted_word >> shift & LOW_BYTE
            matrix[min(true, other), min(predicted, other)] += 1
    matrix[min(true, other), min(predicted, other)] += run
    for pixel in range(words * WORD, len(truth)):
        matrix[min(truth[pixel], other), min(prediction[pixel], other)] += 1
    return matrix[:-1, -1].sum()
