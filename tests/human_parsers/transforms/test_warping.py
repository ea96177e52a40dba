"""The way into the network's frame, against the libraries that the parsers themselves use."""

import numpy as np
import pytest
import torch
from PIL import Image

from human_parsers.networks.blocks import pooled_by_products, resized
from human_parsers.transforms.stretching import stretched
from human_parsers.transforms.warping import picked, select_upsampled
from tests.support import photo

SIZES = [(473, 473), (20, 31), (36, 90)]


def ours(image, size, interpolation):
    return stretched(torch.tensor(image)[None], size, interpolation)[0].permute(1, 2, 0).numpy()


@pytest.mark.parametrize("size", SIZES)
def test_linear_rounds_as_opencv_does(size):
    cv2 = pytest.importorskip("cv2", exc_type=ImportError)
    difference = np.abs(ours(photo(), size, "linear") - cv2.resize(photo(), size[::-1]))
    assert difference.max() <= 1
    assert difference.mean() < 0.001


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("kind", ["bilinear", "bicubic", "lanczos"])
def test_pillows_filters_round_as_pillow_does(size, kind):
    resample = Image.Resampling[kind.upper()]
    # In two calls, since Pillow 13 may take the passes in the other order.
    expected = Image.fromarray(photo()).resize((size[1], 36), resample).resize(size[::-1], resample)
    difference = np.abs(ours(photo(), size, f"pillow-{kind}") - expected)
    assert difference.max() <= 2
    assert difference.mean() < 0.02


@pytest.mark.parametrize("size", [*SIZES, (18, 22), (7, 60)])
def test_opencv_area_is_opencvs(size):
    cv2 = pytest.importorskip("cv2", exc_type=ImportError)
    expected = cv2.resize(photo(), size[::-1], interpolation=cv2.INTER_AREA)
    difference = np.abs(ours(photo(), size, "opencv-area").round() - expected)
    assert difference.max() <= 1
    assert difference.mean() < 0.15


@pytest.mark.parametrize("align_corners", [True, False])
def test_sampling_logits_equals_enlarging_them_first(align_corners):
    maps, rows, columns = torch.randn(2, 3, 9, 7), np.arange(-1, 35, 2), np.array([0, 3, 3, 28, 29])
    expected = picked(resized(maps, (33, 29), align_corners), rows, columns)
    found = select_upsampled(maps, (33, 29), rows, columns, align_corners)
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("bins", [1, 2, 3, 6])
def test_the_pooling_for_apples_gpus_is_adaptive_pooling(bins):
    maps = torch.randn(2, 3, 32, 5)
    expected = torch.nn.functional.adaptive_avg_pool2d(maps, bins)
    torch.testing.assert_close(pooled_by_products(maps, bins), expected)


def test_opencv_area_is_exact_at_every_height_where_it_enlarges():
    cv2 = pytest.importorskip("cv2", exc_type=ImportError)
    noise = np.random.RandomState(0).randint(0, 256, (576, 6, 3), np.uint8)
    for height in range(200, 576):
        expected = cv2.resize(noise[:height], (4, 576), interpolation=cv2.INTER_AREA)
        assert np.array_equal(ours(noise[:height], (576, 4), "opencv-area"), expected), height
