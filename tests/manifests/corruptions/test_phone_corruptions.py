"""`low_light` and `chat_compression` do what the manual says."""

import io

import numpy as np
import pytest
from PIL import Image

from benchmark_builder import corrupt
from manifests.corruptions.kernels import chat_compression, low_light
from tests.support import photo


def linear(levels):
    values = np.asarray(levels) / 255
    return np.where(values <= 0.04045, values / 12.92, ((values + 0.055) / 1.055) ** 2.4)


@pytest.mark.parametrize("severity", range(1, 6))
def test_low_light_has_a_sensors_mean_and_variance_in_linear_light(severity):
    step = low_light.SEVERITIES[severity - 1]
    light = linear(corrupt(np.full((200, 200, 3), 230, np.uint8), "low_light", severity))
    signal = step.exposure * linear(230)
    read = np.exp(2.18 * np.log(step.shot) + 1.20)
    assert light.mean() == pytest.approx(step.gain * signal, rel=0.01)
    assert light.var() == pytest.approx(step.gain**2 * (step.shot * signal + read), rel=0.05)
    assert 1e-4 <= step.shot <= 0.012


@pytest.mark.parametrize("severity", range(1, 6))
def test_chat_compression_is_two_sendings_through_pillow(severity):
    step = chat_compression.SEVERITIES[severity - 1]
    picture = Image.fromarray(photo(100, 200))
    for size, quality in zip(step.sizes, step.qualities, strict=True):
        file = io.BytesIO()
        picture.resize((2 * size, size)).save(file, "JPEG", quality=quality)
        picture = Image.open(file)
    found = corrupt(photo(100, 200), "chat_compression", severity)
    np.testing.assert_array_equal(found, picture.resize((200, 100)))


@pytest.mark.parametrize("name", ["low_light", "chat_compression"])
def test_both_engines_give_our_pixels(name):
    ours = corrupt(photo(), name, 3)
    np.testing.assert_array_equal(corrupt(photo(), name, 3, engine="imagecorruptions"), ours)
