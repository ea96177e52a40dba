"""JPEG compression."""

from dataclasses import dataclass

import numpy as np

from manifests.corruptions.kernels.corruption import Corruption
from manifests.imaging.jpeg import decode_variant, encode_jpeg


@dataclass(frozen=True)
class JpegCompression(Corruption):
    """A round trip through libjpeg-turbo. A benchmark stores the encoded file itself."""

    quality: int

    def encode(self, image: np.ndarray) -> bytes:
        return encode_jpeg(image, self.quality)

    def apply(self, image: np.ndarray, choices: None) -> np.ndarray:
        return decode_variant(self.encode(image), "jpeg_compression")


SEVERITIES = tuple(JpegCompression(quality=quality) for quality in (25, 18, 15, 10, 7))
