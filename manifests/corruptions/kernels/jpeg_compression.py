"""The JPEG compression corruption."""

from dataclasses import dataclass

import numpy as np

from manifests.corruptions.kernels.corruption import Corruption
from manifests.imaging.jpeg import decode_built_image, encode_jpeg


@dataclass(frozen=True)
class JpegCompression(Corruption):
    """The JPEG corruption, which encodes the image with libjpeg-turbo and decodes it again.

    A benchmark stores the encoded file itself, so the image is not compressed a second time.
    """

    quality: int

    def encode(self, image: np.ndarray) -> bytes:
        """Return the image as the bytes of a JPEG file, at this severity's quality."""
        return encode_jpeg(image, self.quality)

    def apply(self, image: np.ndarray, choices: None) -> np.ndarray:
        """Return the image's pixels after JPEG encoding and decoding."""
        return decode_built_image(self.encode(image), "jpeg_compression")


SEVERITIES = tuple(JpegCompression(quality=quality) for quality in (25, 18, 15, 10, 7))
