"""Read a finished benchmark, in either container."""

from pathlib import Path
from typing import Any

import numpy as np

from manifests import layout
from manifests.conditions import CLEAN, CONDITIONS, Condition
from manifests.imaging.images import (
    PNG_SIGNATURE,
    decode_image,
    decode_label,
    decode_mask,
    read_file,
)
from manifests.manifest import LABELS, Manifest, read_manifest
from manifests.sources.datasets import Dataset
from manifests.support.errors import InputError, first_few
from manifests.support.hashes import pairs_digest, pixels_hash, sha256


class Benchmark:
    """A benchmark's ids, conditions, images and labels.

    It holds no open file, so it can be pickled, forked and used in DataLoader workers.
    `open_benchmark` makes one. `manifest` and `dataset` are this project's own, and not public.
    """

    def __init__(self, path: Path, manifest: Manifest) -> None:
        self.path = path
        self.manifest = manifest
        self._positions = {image_id: index for index, image_id in enumerate(self.ids)}

    def __repr__(self) -> str:
        return f"<Benchmark {self.id}: {len(self.ids)} images, {len(self.conditions)} conditions>"

    @property
    def id(self) -> str:
        return self.manifest.description.id

    @property
    def digest(self) -> str:
        return self.manifest.digest

    @property
    def dataset(self) -> Dataset:
        return self.manifest.description.dataset

    @property
    def classes(self) -> tuple[str, ...]:
        return self.dataset.classes

    @property
    def ids(self) -> tuple[str, ...]:
        """The image ids, in byte order."""
        return self.manifest.description.ids

    @property
    def conditions(self) -> list[Condition]:
        """The conditions whose images were built, in the paper's order."""
        return [c for c in CONDITIONS if c.name in self.manifest.collections]

    def image(self, image_id: str, condition: Condition | str = CLEAN) -> np.ndarray:
        """RGB uint8 (height, width, 3). A condition may be given by name, such as `fog_3`."""
        name = str(condition)
        return decode_image(self.read(image_id, name), self._locate(image_id, name))

    def label(self, image_id: str) -> np.ndarray:
        """Class ids, or 255 to ignore, as uint8 (height, width)."""
        name = self._locate(image_id, LABELS)
        return decode_label(self.read(image_id, LABELS), name, len(self.classes))

    def read(self, image_id: str, condition: Condition | str = CLEAN) -> bytes:
        """The encoded file of an image or, for `"labels"`, of its label."""
        name = str(condition)
        if name not in self.manifest.collections:
            built = first_few(self.conditions) or "labels only"
            raise InputError(f"{self.path} has no images of {name!r}. It holds: {built}.")
        if image_id not in self._positions:
            raise InputError(f"{self.path} has no image with the id {image_id!r}.")
        if self.manifest.container == "folders":
            return read_file(self._locate(image_id, name))
        from manifests.hdf5 import read_member

        return read_member(self.path / layout.hdf5_file(name), self._positions[image_id])

    def info(self) -> dict[str, Any]:
        """What `benchmark-builder info` prints."""
        description, settings = self.manifest.description, self.manifest.description.settings
        return {
            "id": self.id,
            "digest": self.digest,
            "dataset": self.dataset.name,
            "split": description.split,
            "images": len(self.ids),
            "conditions": len(self.conditions),
            "bytes": sum(collection.bytes for collection in self.manifest.collections.values()),
            "encoding": description.encoding,
            "container": self.manifest.container,
            "engine": settings.engine if settings else "adopted",
            "seed": settings.seed if settings else None,
            "reproducible": description.reproducible,
        }

    def _locate(self, image_id: str, name: str) -> str:
        if self.manifest.container == "hdf5":
            return f"{self.path}/{layout.hdf5_file(name)}:{image_id}"
        file_name = self.manifest.collections[name].file_name(image_id)
        return f"{self.path}/{layout.folder_of(name)}/{file_name}"


def open_benchmark(path: str | Path | Benchmark) -> Benchmark:
    """Open the benchmark in a folder. Only its manifest is read; `verify` checks the rest."""
    if isinstance(path, Benchmark):
        return path
    folder = Path(path).absolute()
    manifest = read_manifest(folder)
    return Benchmark(folder if folder.is_dir() else folder.parent, manifest)


def content_hash(
    data: bytes, collection: str, name: object, decoded: np.ndarray | None = None
) -> str:
    """How a file enters a digest: a PNG by its pixels, since its bytes vary with zlib."""
    if not data.startswith(PNG_SIGNATURE):
        return sha256(data)
    decode = decode_mask if collection == LABELS else decode_image
    return pixels_hash(decode(data, name) if decoded is None else decoded)


def check_content(benchmark: Benchmark, collection: str, hashes: list[str]) -> None:
    """Refuse to go on with files, given by content hash in id order, that the manifest disowns."""
    digest = pairs_digest(zip(benchmark.ids, hashes, strict=True))
    if digest != benchmark.manifest.collections[collection].digest:
        what = "labels" if collection == LABELS else f"{collection} images"
        raise InputError(
            f"The {what} in {benchmark.path} do not match its manifest. `benchmark-builder "
            "verify` names the changed files, and running the build again mends them."
        )
