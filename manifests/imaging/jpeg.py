"""Fast JPEG encoding and decoding of benchmark images, the largest part of a build's time."""

from contextlib import suppress

import imagecodecs
import numpy as np

from manifests.imaging.images import JPEG_END, JPEG_START, decode_image


def encode_jpeg(pixels: np.ndarray, quality: int) -> bytes:
    """Return an RGB image as the bytes of a JPEG file, identical to Pillow's and OpenCV's.

    The file is baseline JPEG, with 4:2:0 chroma subsampling and the standard tables.
    """
    pixels = np.ascontiguousarray(pixels)
    return bytes(imagecodecs.jpeg8_encode(pixels, quality, subsampling="420", optimize=False))


def decode_built_image(data: bytes, name: object) -> np.ndarray:
    """Decode an image file that this project encoded, such as a corrupted image, to RGB uint8.

    The result equals `decode_image`'s, but a JPEG is decoded at twice the speed.
    """
    if data.startswith(JPEG_START) and data.endswith(JPEG_END):
        with suppress(imagecodecs.Jpeg8Error):  # `decode_image`, below, gives the error message
            return imagecodecs.jpeg8_decode(data, outcolorspace="RGB")
    return decode_image(data, name)
