"""Canny edge detection and the distance transform, as OpenCV defines them, in integers."""

import numpy as np

from manifests.corruptions.kernels.borders import padded
from manifests.support.jit import kernel

TAN_22_5 = 13573  # tan(22.5°), scaled by 2¹⁵
WEAK, STRONG, EDGE = 1, 2, 3
# The 5 × 5 chamfer distance's costs of a straight, a diagonal and a knight's move, scaled by 2¹⁶.
STRAIGHT, DIAGONAL, KNIGHT = 65536, 91750, 143976


def canny(plane: np.ndarray, low: int, high: int) -> np.ndarray:
    """Return a boolean map of the Canny edges in a uint8 (height, width) image.

    The gradient is the L1 norm of the 3 × 3 Sobel filters. `low` and `high` are the hysteresis
    thresholds.
    """
    marks = _ridges(padded(plane, 1, 1, False), np.int16(low), np.int16(high))
    _follow(marks.reshape(-1), marks.shape[1])
    return marks[1:-1, 1:-1] == EDGE


@kernel
def _ridges(canvas: np.ndarray, low: np.int16, high: np.int16) -> np.ndarray:
    """Apply non-maximum suppression: mark the gradient's local peaks as WEAK or STRONG.

    The input and the result both have 1 px of padding on every side.
    """
    height, width = canvas.shape[0] - 2, canvas.shape[1] - 2
    across, down = np.empty((height, width), np.int16), np.empty((height, width), np.int16)
    strength = np.zeros(canvas.shape, np.int16)
    marks = np.zeros(canvas.shape, np.uint8)
    for y in range(height):
        a, b, c = canvas[y], canvas[y + 1], canvas[y + 2]
        dx, dy, norm = across[y], down[y], strength[y + 1]
        for x in range(width):
            gx = np.int16(a[x + 2] + 2 * b[x + 2] + c[x + 2] - (a[x] + 2 * b[x] + c[x]))
            gy = np.int16(c[x] + 2 * c[x + 1] + c[x + 2] - (a[x] + 2 * a[x + 1] + a[x + 2]))
            dx[x], dy[x], norm[x + 1] = gx, gy, abs(gx) + abs(gy)
    for y in range(height):
        above, here, below = strength[y], strength[y + 1], strength[y + 2]
        dx, dy, target = across[y], down[y], marks[y + 1]
        for x in range(width):  # all four tests are made, since branches would be unpredictable
            value = here[x + 1]
            run, rise = np.int32(abs(dx[x])), np.int32(np.int32(abs(dy[x])) << 15)
            flat = rise < np.int32(run * TAN_22_5)
            steep = rise > np.int32(run * (TAN_22_5 + (2 << 15)))
            slanted, rising = (not flat) & (not steep), (dx[x] < 0) ^ (dy[x] < 0)
            peak = flat & (value > here[x]) & (value >= here[x + 2])
            peak |= steep & (value > above[x + 1]) & (value >= below[x + 1])
            peak |= slanted & rising & (value > above[x + 2]) & (value > below[x])
            peak |= slanted & (not rising) & (value > above[x]) & (value > below[x + 2])
            target[x + 1] = np.uint8(peak & (value > low)) + np.uint8(peak & (value > high))
    return marks


@kernel
def _follow(marks: np.ndarray, stride: int) -> None:
    """Apply hysteresis in place: set STRONG marks, and WEAK marks connected to them, to EDGE."""
    pending = np.empty(marks.size + 1, np.int32)
    count = 0
    for place in range(marks.size):
        pending[count] = place
        count += marks[place] == WEAK
        marks[place] += marks[place] == STRONG
    # Weak marks are rare. Start from those that touch an edge, and spread to the others.
    stack = np.empty(count + 1, np.int32)
    depth = 0
    for place in pending[:count]:
        touches = False
        for row in (place - stride, place + 0, place + stride):
            touches |= max(marks[row - 1], marks[row], marks[row + 1]) == EDGE
        if touches and marks[place] == WEAK:
            marks[place], stack[0], depth = EDGE, place, 1
        while depth:
            depth -= 1
            centre = stack[depth]
            for row in (centre - stride, centre + 0, centre + stride):
                for neighbour in range(row - 1, row + 2):
                    if marks[neighbour] == WEAK:
                        marks[neighbour], stack[depth] = EDGE, neighbour
                        depth += 1


@kernel
def distance_to(edges: np.ndarray, limit: int) -> np.ndarray:
    """Return each pixel's chamfer distance to the nearest edge pixel, capped at `limit` px.

    `edges` is a boolean (height, width) map. The result is int32, scaled by 2¹⁶ (`STRAIGHT`).
    """
    height, width = edges.shape
    far = np.int32(limit * STRAIGHT)
    canvas = np.full((height + 4, width + 4), far, np.int32)
    for y in range(height):
        line, on_edge = canvas[y + 2][2:], edges[y]
        for x in range(width):
            line[x] = np.int32(0) if on_edge[x] else far
        _step_from(canvas[y + 1], canvas[y], line, width)
        nearest = np.int64(far)
        for x in range(width):
            nearest = line[x] = min(nearest + STRAIGHT, line[x])
    result = np.empty((height, width), np.int32)
    for y in range(height - 1, -1, -1):
        line, target = canvas[y + 2][2:], result[y]
        _step_from(canvas[y + 3], canvas[y + 4], line, width)
        nearest = np.int64(far)
        for back in range(width):
            place = np.uint64(width - 1 - back)
            nearest = line[place] = target[place] = min(nearest + STRAIGHT, line[place])
    return result


@kernel
def _step_from(near: np.ndarray, far: np.ndarray, line: np.ndarray, width: int) -> None:
    """Reduce each distance in `line` if a move from the two previous rows gives a shorter path."""
    for x in range(width):
        knight = np.int32(min(near[x], near[x + 4], far[x + 1], far[x + 3]) + KNIGHT)
        diagonal = np.int32(min(near[x + 1], near[x + 3]) + DIAGONAL)
        line[x] = min(line[x], knight, diagonal, np.int32(near[x + 2] + STRAIGHT))
