"""JPEG compression."""

from dataclasses import dataclass

import numpy as np

from benchmark_builder.corruptions.corruption import Corruption
from benchmark_builder.jpeg import encode_jpeg
from manifests.images import decode_image


@dataclass(frozen=True)
class JpegCompression(Corruption):
    """A round trip through libjpeg-turbo. A benchmark stores the encoded file itself."""

    quality: int

    def encode(self, image: np.ndarray) -> bytes:
        return encode_jpeg(image, self.quality)

    def apply(self, image: np.ndarray, choices: None) -> np.ndarray:
        return decode_image(self.encode(image), "jpeg_compression")


SEVERITIES = tuple(JpegCompression(quality=quality) for quality in (25, 18, 15, 10, 7))
