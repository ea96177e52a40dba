"""Perceptual hashes, which recognise a picture after it has been resized or saved again.

Each hash, called a fingerprint, has only 64 bits, so the picture cannot be recovered from it.
"""

from collections.abc import Iterable, Sequence

import numpy as np
from PIL import Image

THUMBNAIL_SIDE = 32
FREQUENCIES = 8  # the number of DCT frequencies kept along each axis
MOST_DIFFERENT_BITS = 4  # fingerprints within this Hamming distance count as the same picture


def fingerprint(pixels: np.ndarray) -> str:
    """Return an image's 64-bit perceptual hash, in hexadecimal.

    Each bit says whether one of the 8 × 8 lowest DCT coefficients of a grey thumbnail is above
    their median.
    """
    from scipy.fft import dctn

    size = THUMBNAIL_SIDE, THUMBNAIL_SIDE
    thumbnail = Image.fromarray(pixels).convert("F").resize(size, Image.Resampling.BILINEAR)
    lowest = dctn(np.asarray(thumbnail))[:FREQUENCIES, :FREQUENCIES]
    return np.packbits(lowest > np.median(lowest)).tobytes().hex()


def count_known(images: Iterable[np.ndarray], known: Sequence[str]) -> int:
    """Return how many of the images match a perceptual hash in `known`, as they are or mirrored."""
    table = _bits(known)

    def is_known(pixels: np.ndarray) -> bool:
        return bool((table != _bits([fingerprint(pixels)])).sum(1).min() <= MOST_DIFFERENT_BITS)

    return sum(is_known(image) or is_known(image[:, ::-1]) for image in images)


def _bits(fingerprints: Sequence[str]) -> np.ndarray:
    packed = np.frombuffer(bytes.fromhex("".join(fingerprints)), np.uint8)
    return np.unpackbits(packed).reshape(len(fingerprints), -1)
