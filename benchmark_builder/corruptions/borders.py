"""Extend an image past its edges, so that filters need no test for the border."""

import numpy as np

from manifests.jit import kernel


@kernel
def _source_index(index: int, length: int, mirror: bool) -> int:
    if not mirror or length == 1:
        return min(max(index, 0), length - 1)
    index %= 2 * length - 2
    return index if index < length else 2 * length - 2 - index


@kernel
def padded(rows: np.ndarray, channels: int, margin: int, mirror: bool) -> np.ndarray:
    """`rows` (height, width · channels) with `margin` pixels on every side.

    The margin repeats the edge (`aa|abc`), or mirrors about it (`cb|abc`).
    """
    height, width = rows.shape[0], rows.shape[1] // channels
    result = np.empty((height + 2 * margin, (width + 2 * margin) * channels), rows.dtype)
    for y in range(result.shape[0]):
        source, target = rows[_source_index(y - margin, height, mirror)], result[y]
        middle = target[margin * channels :]
        for index in range(source.size):
            middle[index] = source[index]
    for side in range(2 * margin):
        x = side if side < margin else side + width
        origin = _source_index(x - margin, width, mirror) + margin
        for y in range(result.shape[0]):
            for channel in range(channels):
                result[y, x * channels + channel] = result[y, origin * channels + channel]
    return result
