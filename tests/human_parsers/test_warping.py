"""The way into the network's frame, against the libraries that the parsers themselves use."""

import numpy as np
import pytest
import torch
from PIL import Image

from human_parsers.transforms.stretching import stretched
from tests.support import photo

SIZES = [(473, 473), (20, 31), (36, 90)]


def ours(image, size, interpolation):
    return stretched(torch.tensor(image), size, interpolation)[0].permute(1, 2, 0).numpy()


@pytest.mark.parametrize("size", SIZES)
def test_linear_rounds_as_opencv_does(size):
    cv2 = pytest.importorskip("cv2", exc_type=ImportError)
    difference = np.abs(ours(photo(), size, "linear") - cv2.resize(photo(), size[::-1]))
    assert difference.max() <= 1
    assert difference.mean() < 0.001


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("kind", ["bilinear", "bicubic"])
def test_pillows_filters_round_as_pillow_does(size, kind):
    resample = Image.Resampling[kind.upper()]
    # In two calls, since Pillow 13 may take the passes in the other order.
    expected = Image.fromarray(photo()).resize((size[1], 36), resample).resize(size[::-1], resample)
    difference = np.abs(ours(photo(), size, f"pillow-{kind}") - expected)
    assert difference.max() <= 2
    assert difference.mean() < 0.02
