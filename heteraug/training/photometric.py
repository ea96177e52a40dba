"""The random brightness, contrast, saturation and hue changes that the VOC recipes train with.

They overlap with three of the corruptions that a benchmark tests.
"""

import numpy as np
from PIL import Image

BRIGHTNESS = 32  # the largest shift, in grey levels
CONTRAST = SATURATION = (0.5, 1.5)
HUE = 18 / 180  # the largest shift, as a fraction of the hue circle


def distorted(image: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Return an RGB uint8 image with random changes of brightness, contrast, saturation and hue.

    Each change is applied with probability 0.5. Brightness comes first, and contrast comes either
    before or after saturation and hue.
    """
    brighten, contrast, contrast_first, saturate, shift_hue = random.random(5) < 0.5
    gain = random.uniform(*CONTRAST) if contrast else 1.0
    image = _levels(image, 1.0, random.uniform(-BRIGHTNESS, BRIGHTNESS) if brighten else 0.0)
    image = _levels(image, gain if contrast_first else 1.0)
    if saturate or shift_hue:
        hue, saturation, value = map(np.asarray, Image.fromarray(image).convert("HSV").split())
        if saturate:
            saturation = _levels(saturation, random.uniform(*SATURATION))
        if shift_hue:
            hue = ((hue + round(255 * random.uniform(-HUE, HUE)) * np.ones(1, int)) % 255).astype(
                np.uint8
            )
        bands = [Image.fromarray(band) for band in (hue, saturation, value)]
        image = np.asarray(Image.merge("HSV", bands).convert("RGB"))
    return _levels(image, 1.0 if contrast_first else gain)


def _levels(pixels: np.ndarray, gain: float, offset: float = 0.0) -> np.ndarray:
    return np.clip(np.arange(256) * gain + offset, 0, 255).astype(np.uint8)[pixels]
