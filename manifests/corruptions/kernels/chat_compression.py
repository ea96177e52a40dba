"""The chat compression corruption: a picture sent by a messaging app, then forwarded by another."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from manifests.corruptions.kernels.corruption import Corruption
from manifests.imaging.jpeg import decode_built_image, encode_jpeg


@dataclass(frozen=True)
class ChatCompression(Corruption):
    """A corruption that shrinks and JPEG-encodes the image twice, then restores its original size.

    Attributes:
        sizes: The side length after each of the two rounds, in per cent of the original's.
        qualities: The JPEG quality of each round.
    """

    sizes: tuple[int, int]
    qualities: tuple[int, int]

    def apply(self, image: np.ndarray, choices: None) -> np.ndarray:
        """Return the image after both rounds of shrinking and compression, at its original size."""
        height, width = image.shape[:2]
        for size, quality in zip(self.sizes, self.qualities, strict=True):
            smaller = _resized(image, *(max(1, side * size // 100) for side in (height, width)))
            image = decode_built_image(encode_jpeg(smaller, quality), "chat_compression")
        return _resized(image, height, width)


def _resized(image: np.ndarray, height: int, width: int) -> np.ndarray:
    """Resize with Pillow's bicubic filter, which is fixed-point and so the same on all machines."""
    return np.array(Image.fromarray(image).resize((width, height), Image.Resampling.BICUBIC))


SEVERITIES = (
    ChatCompression(sizes=(85, 75), qualities=(80, 75)),
    ChatCompression(sizes=(75, 60), qualities=(75, 70)),
    ChatCompression(sizes=(60, 45), qualities=(70, 60)),
    ChatCompression(sizes=(50, 35), qualities=(60, 55)),
    ChatCompression(sizes=(40, 25), qualities=(50, 50)),
)
