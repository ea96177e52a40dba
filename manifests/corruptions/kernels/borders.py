"""Image padding, which lets a filter read past the edges without checking bounds."""

import numpy as np

from manifests.support.jit import kernel


@kernel
def _source_index(index: int, length: int, mirror: bool) -> int:
    if not mirror or length == 1:
        return min(max(index, 0), length - 1)
    index %= 2 * length - 2
    return index if index < length else 2 * length - 2 - index


@kernel
def padded(rows: np.ndarray, channels: int, margin: int, mirror: bool) -> np.ndarray:
    """Return an image with `margin` pixels of padding on every side.

    `rows` is the image as (height, width · channels), and the result has the same layout. The
    padding repeats the edge pixel (`aa|abc`) or, with `mirror`, reflects about it (`cb|abc`).
    """
    height, width = rows.shape[0], rows.shape[1] // channels
    result = np.empty((height + 2 * margin, (width + 2 * margin) * channels), rows.dtype)
    side = margin * channels
    lefts, rights = np.empty(side, np.uint32), np.empty(side, np.uint32)
    for i in range(side):
        x, channel = divmod(i, channels)
        lefts[i] = _source_index(x - margin, width, mirror) * channels + channel
        rights[i] = _source_index(x + width, width, mirror) * channels + channel
    for y in range(result.shape[0]):
        source, target = rows[_source_index(y - margin, height, mirror)], result[y]
        middle, right = target[side:], target[side + source.size :]
        for i in range(source.size):
            middle[i] = source[i]
        for i in range(side):
            target[i], right[i] = source[lefts[i]], source[rights[i]]
    return result
