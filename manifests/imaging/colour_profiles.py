"""Conversion of a picture's colours from its embedded ICC profile to sRGB."""

import functools
import io

import numpy as np
from PIL import Image, ImageCms

MODE_BY_COLOUR_SPACE = {"RGB": "RGB", "GRAY": "L", "CMYK": "CMYK"}
ROUNDING_LEVELS = 1  # sRGB profiles from different makers differ by this many 8-bit levels


@functools.lru_cache(maxsize=16)
def transform_to_srgb(profile: bytes | None, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Return the transform from an ICC profile to sRGB, or None if no conversion is needed.

    `mode` is the picture's Pillow mode: RGB, L or CMYK. A profile that is damaged or does not match
    the mode is ignored, as it is by image viewers.
    """
    if not profile:
        return None
    try:
        source = ImageCms.getOpenProfile(io.BytesIO(profile))
        if MODE_BY_COLOUR_SPACE.get(source.profile.xcolor_space.strip()) != mode:
            return None
        transform = ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (ImageCms.PyCMSError, UnicodeDecodeError):
        return None
    return transform if _changes_colours(transform, mode) else None


def _changes_colours(transform: ImageCms.ImageCmsTransform, mode: str) -> bool:
    levels = np.arange(0, 256, 15, dtype=np.uint8)
    grid = np.stack(np.meshgrid(levels, levels, levels), -1).reshape(1, -1, 3)
    trial = Image.fromarray(grid).convert(mode)
    change = np.array(transform.apply(trial), int) - np.array(trial.convert("RGB"))
    return bool(abs(change).max() > ROUNDING_LEVELS)
