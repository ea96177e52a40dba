"""A mask over its photograph, and the legend."""

import numpy as np
import pytest
from PIL import Image

from manifests.imaging import overlays

CLASSES = 20
STRIPES = np.repeat(np.arange(1, CLASSES, dtype=np.uint8), 8)[None].repeat(60, 0)


@pytest.mark.parametrize("levels", [(0, 1), (255, 256), (0, 256)], ids=["black", "white", "noise"])
def test_on_any_cloth_each_pixel_is_nearest_to_its_own_colour_in_the_legend(levels):
    cloth = np.random.RandomState(0).randint(*levels, (*STRIPES.shape, 3), np.uint8)
    drawn = np.array(overlays.overlay(Image.fromarray(cloth), STRIPES), float)
    distances = np.linalg.norm(drawn[:, :, None] - overlays.CLASS_COLOURS[:CLASSES], axis=-1)
    assert np.array_equal(distances.argmin(-1), STRIPES)


def test_the_legend_has_every_class_and_covers_nothing():
    picture = overlays.coloured(STRIPES).convert("RGB")
    names = [f"Class {number}" for number in range(CLASSES)]
    sheet = np.array(overlays.with_legend(picture, overlays.classes_in(STRIPES), names))
    assert np.array_equal(sheet[: picture.height], picture)
    legend = {tuple(pixel) for pixel in sheet[picture.height :].reshape(-1, 3)}
    assert all(tuple(colour) in legend for colour in overlays.CLASS_COLOURS[1:CLASSES])
