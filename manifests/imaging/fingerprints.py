"""Perceptual hashes, which recognise a picture after it has been resized or saved again.

A fingerprint has 64 bits, so it shows nothing of its picture.
"""

from collections.abc import Iterable, Sequence

import numpy as np
from PIL import Image

THUMBNAIL_SIDE = 32
FREQUENCIES = 8  # along each axis
MOST_DIFFERENT_BITS = 4  # between two copies of one picture


def fingerprint(pixels: np.ndarray) -> str:
    """Return, in hexadecimal, which of an image's lowest frequencies lie above their median."""
    from scipy.fft import dctn

    size = THUMBNAIL_SIDE, THUMBNAIL_SIDE
    thumbnail = Image.fromarray(pixels).convert("F").resize(size, Image.Resampling.BILINEAR)
    lowest = dctn(np.asarray(thumbnail))[:FREQUENCIES, :FREQUENCIES]
    return np.packbits(lowest > np.median(lowest)).tobytes().hex()


def count_known(images: Iterable[np.ndarray], known: Sequence[str]) -> int:
    """Return how many of the images, or of their mirror images, have one of the fingerprints."""
    table = _bits(known)

    def is_known(pixels: np.ndarray) -> bool:
        return bool((table != _bits([fingerprint(pixels)])).sum(1).min() <= MOST_DIFFERENT_BITS)

    return sum(is_known(image) or is_known(image[:, ::-1]) for image in images)


def _bits(fingerprints: Sequence[str]) -> np.ndarray:
    packed = np.frombuffer(bytes.fromhex("".join(fingerprints)), np.uint8)
    return np.unpackbits(packed).reshape(len(fingerprints), -1)
