"""The hash functions behind benchmark ids and digests.

The exact bytes that they hash are part of the stored format, and must not change.
"""

import hashlib
from collections.abc import Iterable

import numpy as np


def sha256(data: bytes) -> str:
    """Return the SHA-256 of the bytes, in hexadecimal."""
    return hashlib.sha256(data).hexdigest()


def file_sha256(path: object) -> str:
    """Return the SHA-256 of a file's content, in hexadecimal."""
    with open(str(path), "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def ids_digest(ids: Iterable[str]) -> str:
    """Return the SHA-256 of the sorted image ids, each followed by a newline."""
    return sha256("".join(f"{image_id}\n" for image_id in sorted(ids)).encode())


def pairs_digest(pairs: Iterable[tuple[str, object]]) -> str:
    """Return the SHA-256 of key-value pairs, written as sorted `key<tab>value<newline>` lines."""
    return sha256("".join(f"{key}\t{value}\n" for key, value in sorted(pairs)).encode())


def pixels_hash(pixels: np.ndarray) -> str:
    """Return the SHA-256 of an image's or label's shape and pixel values.

    The hashed bytes are the shape as text (`462 334 3`, or `462 334` for a label), a newline, and
    the uint8 values in row-major order.
    """
    digest = hashlib.sha256(" ".join(map(str, pixels.shape)).encode() + b"\n")
    digest.update(np.ascontiguousarray(pixels, np.uint8).data)
    return digest.hexdigest()
