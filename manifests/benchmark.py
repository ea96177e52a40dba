"""Read a finished benchmark, in any container."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from manifests import layout
from manifests.conditions import CLEAN, Condition, parse_condition
from manifests.imaging.images import PNG_SIGNATURE, decode_image, read_file
from manifests.imaging.jpeg import decode_variant
from manifests.manifest import LABELS, Manifest, read_manifest
from manifests.references import compare_with_reference
from manifests.sources.datasets import IGNORE
from manifests.support.errors import FileError, InputError, first_few
from manifests.support.hashes import pairs_digest, pixels_hash, sha256


class Benchmark:
    """A benchmark's ids, conditions, images and labels. `open_benchmark` makes one.

    It holds no open file, so it can be pickled, forked and used in DataLoader workers.

    Attributes:
        path: Its folder.
        manifest: What `manifest.json` says: its description, container and digests.
        dataset: The definition of its dataset, with the classes and their left/right pairs.

    Example:
        >>> bench = manifests.open_benchmark("LIP-C")
        >>> image, label = bench.image(bench.ids[0], "fog_3"), bench.label(bench.ids[0])
    """

    def __init__(self, path: Path, manifest: Manifest) -> None:
        self.path = path
        self.manifest = manifest
        self.dataset = manifest.description.dataset
        self._positions = {image_id: index for index, image_id in enumerate(self.ids)}

    def __repr__(self) -> str:
        return f"<Benchmark {self.id}: {len(self.ids)} images, {len(self.conditions)} conditions>"

    @property
    def id(self) -> str:
        """Which benchmark this is: hashes of its source images, its labels and its settings."""
        return self.manifest.description.id

    @property
    def digest(self) -> str:
        """A hash of its content. An on-demand build's covers only what it stores."""
        return self.manifest.digest

    @property
    def classes(self) -> tuple[str, ...]:
        """The class names, by id. On photographs with no labels, a model brings its own."""
        return self.dataset.classes

    @property
    def ids(self) -> tuple[str, ...]:
        """The image ids, in byte order."""
        return self.manifest.description.ids

    @property
    def conditions(self) -> list[Condition]:
        """The conditions that have images: the paper's in its order, then any extras."""
        return self.manifest.conditions

    def image(self, image_id: str, condition: Condition | str = CLEAN) -> np.ndarray:
        """Decode one image.

        Args:
            image_id: One of `ids`.
            condition: One of `conditions`, or its name.

        Returns:
            RGB uint8 (height, width, 3).

        Example:
            >>> bench.image("77_471474", "fog_3")
        """
        name = str(condition)
        return decode_member(self, self.read(image_id, name), image_id, name)

    def label(self, image_id: str) -> np.ndarray:
        """Decode one label. It is the same in every condition.

        Args:
            image_id: One of `ids`.

        Returns:
            Class ids, or 255 to ignore, as uint8 (height, width).

        Example:
            >>> bench.label("77_471474")
        """
        require_labels(self, "Reading a label")
        label = decode_member(self, self.read(image_id, LABELS), image_id, LABELS)
        classes = len(self.classes)
        if label.max() >= classes and ((label >= classes) & (label != IGNORE)).any():
            raise FileError("not the label that was built", self._locate(image_id, LABELS))
        return label.astype(np.uint8, copy=False)

    def read(self, image_id: str, condition: Condition | str = CLEAN) -> bytes:
        """Give one file, without decoding it.

        Args:
            image_id: One of `ids`.
            condition: One of `conditions`, its name, or `"labels"`.

        Returns:
            The bytes of a JPEG or PNG file.

        Example:
            >>> Path("foggy.jpg").write_bytes(bench.read("77_471474", "fog_3"))
        """
        return next(read_members(self, image_id, [str(condition)]))

    def info(self) -> dict[str, Any]:
        """Summarise the benchmark.

        Returns:
            What `benchmark-builder info --json` prints.

        Example:
            >>> bench.info()["split"]
            'standard'
        """
        manifest = self.manifest
        description = manifest.description
        settings = manifest.description.settings
        return {
            "id": self.id,
            "digest": self.digest,
            "dataset": self.dataset.name,
            "split": description.split,
            "images": len(self.ids),
            "conditions": len(self.conditions),
            "bytes": sum(collection.bytes for collection in manifest.collections.values()),
            "encoding": description.encoding,
            "container": manifest.container,
            "engine": settings.engine if settings else "adopted",
            "seed": settings.seed if settings else None,
            "reproducible": description.reproducible,
            "reference": compare_with_reference(description, manifest.digests),
            "user_corruptions": list(manifest.user_corruptions),
        }

    def _stored(self, image_id: str, name: str) -> bytes:
        if name not in self.manifest.collections:
            built = first_few(self.conditions) or "labels only"
            raise InputError(f"{self.path} has no images of {name!r}. It holds: {built}.")
        if image_id not in self._positions:
            raise InputError(f"{self.path} has no image with the id {image_id!r}.")
        if self.manifest.container != "hdf5":
            return read_file(self._locate(image_id, name))
        from manifests.hdf5 import read_member

        return read_member(self.path / layout.hdf5_file(name), self._positions[image_id])

    def _locate(self, image_id: str, name: str) -> str:
        if self.manifest.container == "hdf5":
            return f"{self.path}/{layout.hdf5_file(name)}:{image_id}"
        collection = self.manifest.collections.get(name)
        file_name = collection.file_name(image_id) if collection else image_id
        return f"{self.path}/{layout.folder_of(name)}/{file_name}"


def open_benchmark(path: str | Path | Benchmark) -> Benchmark:
    """Open a benchmark. Only its manifest is read; `verify` checks the rest.

    Args:
        path: Its folder, or its `manifest.json`.

    Returns:
        The benchmark, whichever container it is in.

    Example:
        >>> bench = manifests.open_benchmark("LIP-C")
    """
    if isinstance(path, Benchmark):
        return path
    folder = Path(path).absolute()
    manifest = read_manifest(folder)
    return Benchmark(folder if folder.is_dir() else folder.parent, manifest)


def read_members(
    benchmark: Benchmark,
    image_id: str,
    names: Iterable[str],
    clean: Callable[[], np.ndarray] | None = None,
) -> Iterator[bytes]:
    """One id's file in each collection. Those on demand are made from what `clean` gives."""
    manifest = benchmark.manifest
    clean = clean or functools.cache(lambda: checked_clean(benchmark, image_id))
    for name in names:
        if name not in manifest.on_demand:
            yield benchmark._stored(image_id, name)
            continue
        from manifests.corruptions.known_answers import check_known_answers
        from manifests.variants import corrupted_file

        condition = parse_condition(name)
        settings = manifest.description.settings
        assert condition and settings, "the manifest was validated"
        check_known_answers([condition.corruption])
        yield corrupted_file(clean(), image_id, condition, settings).data


def checked_clean(benchmark: Benchmark, image_id: str) -> np.ndarray:
    """The clean image, to make variants of. They have no checksum, so this one's must hold."""
    data = benchmark.read(image_id)
    place = benchmark._locate(image_id, CLEAN.name)
    collection = benchmark.manifest.collections[CLEAN.name]
    path = f"{layout.CLEAN_FOLDER}/{collection.file_name(image_id)}"
    if _clean_checksums(benchmark.path, collection.checksums).get(path) != sha256(data):
        raise FileError("not the file that was built; running the build again mends it", place)
    return decode_image(data, place)


@functools.lru_cache(maxsize=4)
def _clean_checksums(folder: Path, expected: str) -> dict[str, str]:
    path = folder / layout.checksum_file(CLEAN.name)
    if sha256(data := read_file(path)) != expected:
        raise FileError("not the file that was built; running the build again mends it", path)
    return layout.parse_checksums(data)


def decode_member(benchmark: Benchmark, data: bytes, image_id: str, name: str) -> np.ndarray:
    place = benchmark._locate(image_id, name)
    is_built = benchmark.manifest.description.settings is not None
    if name == LABELS:
        return stored_label(data, place, by_index=not is_built)
    return (decode_variant if is_built and name != CLEAN.name else decode_image)(data, place)


def stored_label(data: bytes, name: object, *, by_index: bool = True) -> np.ndarray:
    """A build stores greys, which an optimiser keeps; an adopted set may have indices."""
    from manifests.imaging.class_maps import Reading, decode_class_map

    return Reading(frozenset(range(256)), by_index).numbers(decode_class_map(data, name), name)


def content_hash(
    data: bytes, collection: str, name: object, decoded: np.ndarray | None = None
) -> str:
    """How a file enters a digest: a PNG by its pixels, since its bytes vary with zlib."""
    if not data.startswith(PNG_SIGNATURE):
        return sha256(data)
    decode = stored_label if collection == LABELS else decode_image
    return pixels_hash(decode(data, name) if decoded is None else decoded)


def require_labels(benchmark: Benchmark, job: str) -> None:
    if not benchmark.dataset.has_labels:
        raise InputError(
            f"{job} needs labels, and {benchmark.path} has only photographs. `evaluator run` "
            "measures a model's stability on those."
        )


def check_labels(benchmark: Benchmark) -> None:
    """Refuse changed labels, whichever images are then used."""
    if benchmark.dataset.has_labels:
        checked_digest(benchmark, LABELS, [pixels_hash(benchmark.label(i)) for i in benchmark.ids])


def checked_digest(benchmark: Benchmark, collection: str, hashes: Sequence[str]) -> str:
    """The digest of files given by content hash in id order, unless the manifest disowns them."""
    digest = pairs_digest(zip(benchmark.ids, hashes, strict=True))
    if digest != benchmark.manifest.digests.get(collection, digest):
        what = "labels" if collection == LABELS else f"{collection} images"
        raise InputError(
            f"The {what} in {benchmark.path} do not match its manifest. `benchmark-builder "
            "verify` names the changed files, and running the build again mends them."
        )
    return digest
