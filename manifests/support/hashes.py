"""The canonical forms that ids and digests hash. They are part of the stored format."""

import hashlib
from collections.abc import Iterable

import numpy as np


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def file_sha256(path: object) -> str:
    with open(str(path), "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def ids_digest(ids: Iterable[str]) -> str:
    """Of the sorted ids, each followed by a newline."""
    return sha256("".join(f"{image_id}\n" for image_id in sorted(ids)).encode())


def pairs_digest(pairs: Iterable[tuple[str, object]]) -> str:
    """Of `key<tab>value<newline>` lines, sorted by key."""
    return sha256("".join(f"{key}\t{value}\n" for key, value in sorted(pairs)).encode())


def pixels_hash(pixels: np.ndarray) -> str:
    """Of the shape (`462 334 3`, or `462 334` for a label), a newline, and the values by rows."""
    digest = hashlib.sha256(" ".join(map(str, pixels.shape)).encode() + b"\n")
    digest.update(np.ascontiguousarray(pixels, np.uint8).data)
    return digest.hexdigest()
