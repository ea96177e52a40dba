"""A quick self-test before a build, that this machine produces the same bytes as any other.

A test image is corrupted and JPEG-encoded, and the hashes are compared with stored "known answers".
"""

import functools
from collections.abc import Iterable

import numpy as np

from manifests.conditions import CORRUPTIONS, SEVERITIES, Condition
from manifests.corruptions.engines import run_engine
from manifests.corruptions.kernels import frost
from manifests.imaging.jpeg import decode_built_image, encode_jpeg
from manifests.support.errors import InputError
from manifests.support.hashes import pixels_hash, sha256

HASH_LENGTH = 16
JPEG_ANSWER = "fd33a0345775f6fd"
ANSWERS = {
    "defocus_blur": "811c3732e87d7269",
    "gaussian_blur": "12e8c70b4e8b835b",
    "motion_blur": "4b09e414ce83c894",
    "glass_blur": "cb00c64d8f6053f5",
    "gaussian_noise": "032e9184ef418738",
    "impulse_noise": "a0b470aabff43ab2",
    "shot_noise": "2d42d12b9153d276",
    "speckle_noise": "6c864f2fd21b405f",
    "brightness": "20d47007ba716677",
    "contrast": "cc4c18381b1dd658",
    "saturate": "1dada3be232e9dc9",
    "jpeg_compression": "1658230990278e4a",
    "fog": "ddcfc6d37fd95b66",
    "frost": "d96b2f8a845ec879",
    "snow": "6a9204c339de11c6",
    "spatter": "ba530579b81c9fb3",
    "zoom_blur": "c1d9f40587496858",
    "pixelate": "670ac5d5860ad1f3",
    "elastic_transform": "27368ee4e5cc9eb3",
    "low_light": "f37f1e5f799cbbe0",
    "chat_compression": "6291d2f9936ba43f",
}


def synthetic_image(height: int = 45, width: int = 67) -> np.ndarray:
    """Return a synthetic RGB uint8 test image of gradients, a checkerboard and fine detail."""
    y, x, channel = np.ogrid[:height, :width, :3]
    return ((y * (3 + channel) + x * x // 9 + (x // 8 + y // 6) % 2 * 90) % 256).astype(np.uint8)


def jpeg_answer() -> str:
    """Return a hash of what this machine's JPEG libraries produce, to compare with `JPEG_ANSWER`.

    It covers the encoder and both decoders: imagecodecs decodes the test image, and Pillow decodes
    the frost textures, some of which are JPEG files.
    """
    encoded = encode_jpeg(synthetic_image(), 95)
    decoded = [
        decode_built_image(encoded, "test card"),
        *map(frost.texture, range(len(frost.TEXTURES))),
    ]
    return sha256(encoded + " ".join(map(pixels_hash, decoded)).encode())[:HASH_LENGTH]


def kernel_answer(corruption: str) -> str:
    """Return one hash of the test image under `corruption` at all five severities."""
    # The image is taller than the smallest frost textures, so that their enlargement is tested too.
    card = synthetic_image(331)
    conditions = (Condition(corruption, severity) for severity in SEVERITIES)
    hashes = [pixels_hash(run_engine("fast", card, c, 0, "")) for c in conditions]
    return sha256(" ".join(hashes).encode())[:HASH_LENGTH]


def check_known_answers(corruptions: Iterable[str] = CORRUPTIONS) -> None:
    """Raise `InputError` if this machine's corruptions or JPEG libraries give unexpected output.

    Each corruption is compiled and checked only once in a process. A name with no stored hash, such
    as a user's corruption, is skipped.
    """
    for corruption in corruptions:
        if corruption in ANSWERS:
            _check(corruption)


@functools.cache
def _check(corruption: str) -> None:
    _check_jpeg()
    if kernel_answer(corruption) != ANSWERS[corruption]:
        raise InputError(
            f"In a self-test on this machine, {corruption} gave other pixels than the expected "
            "ones, so no images were made. Try setting the environment variable "
            "NUMBA_CPU_NAME=generic, and report your numba version and processor."
        )


@functools.cache
def _check_jpeg() -> None:
    if jpeg_answer() != JPEG_ANSWER:
        raise InputError(
            "The installed Pillow or imagecodecs gives other JPEG bytes than the benchmark "
            "requires. This happens when it is built on IJG libjpeg. Install the wheels from PyPI: "
            "pip install --force-reinstall --only-binary :all: pillow imagecodecs"
        )
