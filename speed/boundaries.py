"""Time Boundary IoU counting against one OpenCV erosion per class, on the label maps in LABELS."""

import math
from pathlib import Path

import click
import cv2
import numpy as np
from PIL import Image

from evaluator.measures.boundary import Boundary
from evaluator.measures.measure import Pair
from manifests.imaging.images import IGNORE
from manifests.support.commands import EXISTING_FOLDER
from speed.measuring import Targets, alternating, median_ratio, one_core

CLASSES = 18  # the number of classes in ATR
MOST_MAPS = 200


def plain_counts(pair: Pair) -> np.ndarray:
    """Count boundary pixels by eroding each class with OpenCV, which is much faster than SciPy."""
    reach = max(1, round(0.02 * math.hypot(*pair.label.shape)))
    square = np.ones((3, 3), np.uint8)
    is_labelled = pair.label != IGNORE

    def boundary(is_class: np.ndarray) -> np.ndarray:
        eroded = cv2.erode(is_class.view(np.uint8), square, iterations=reach, borderValue=0)
        return is_class & ~eroded.view(bool)

    counts = []
    for index in range(pair.classes):
        true = boundary(pair.label == index)
        predicted = boundary(pair.mask == index) & is_labelled
        counts.append([np.count_nonzero(part) for part in (true, predicted, true & predicted)])
    return np.transpose(counts)


@click.command(help=__doc__)
@click.argument("labels", type=EXISTING_FOLDER)
def main(labels: Path) -> None:
    targets = Targets()
    cv2.setNumThreads(1)
    pairs = []
    for file in sorted(labels.glob("*.png"))[:MOST_MAPS]:
        label = np.array(Image.open(file))
        mask = np.roll(label * (label < CLASSES), (3, -4), (0, 1))
        pairs.append(Pair(np.where(label < CLASSES, label, IGNORE), mask, CLASSES, file))
    ours = Boundary().count
    unequal = sum(not np.array_equal(ours(pair), plain_counts(pair)) for pair in pairs)
    with one_core():
        times = alternating(
            9, plain=lambda: list(map(plain_counts, pairs)), ours=lambda: list(map(ours, pairs))
        )
    print(f"{len(pairs)} maps, {1000 * min(times['ours']) / len(pairs):.2f} ms each")
    targets.at_most("maps whose counts differ", unequal, 0)
    targets.at_least(
        "speed-up over eroding each class", median_ratio(times["plain"], times["ours"]), 5
    )
    targets.exit()


if __name__ == "__main__":
    main()
