"""Read a finished benchmark, whether it is stored in folders, in HDF5 files or on demand.

A collection is a set of files with one file for each image id: either the labels, or the images of
one condition.
"""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from manifests import layout
from manifests.conditions import CLEAN, Condition, parse_condition
from manifests.imaging.images import PNG_SIGNATURE, decode_image, read_file
from manifests.imaging.jpeg import decode_built_image
from manifests.manifest import LABELS, Manifest, read_manifest
from manifests.references import compare_with_reference
from manifests.sources.datasets import IGNORE
from manifests.support.errors import FileError, InputError, first_few
from manifests.support.hashes import pairs_digest, pixels_hash, sha256


class Benchmark:
    """A finished benchmark, with access to its image ids, conditions, images and labels.

    Create one with `open_benchmark`. It keeps no file open, so it can be pickled, forked and used
    in DataLoader workers.

    Attributes:
        path: The benchmark's folder.
        manifest: The content of `manifest.json`: the description, the container and the digests.
        dataset: The definition of the source dataset, with its classes and left/right pairs.

    Examples:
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
        """The benchmark's id, made from hashes of its source images, labels and settings."""
        return self.manifest.description.id

    @property
    def digest(self) -> str:
        """A hash of the benchmark's images and labels.

        For a benchmark that was built on demand, the hash covers only the stored files.
        """
        return self.manifest.digest

    @property
    def classes(self) -> tuple[str, ...]:
        """The class names, indexed by class id.

        A benchmark of unlabelled photographs has only placeholders here, because each model is
        evaluated with its own classes.
        """
        return self.dataset.classes

    @property
    def ids(self) -> tuple[str, ...]:
        """The image ids, sorted by their UTF-8 bytes."""
        return self.manifest.description.ids

    @property
    def conditions(self) -> list[Condition]:
        """The conditions that the benchmark has images for.

        Clean comes first, then the paper's corruptions in the paper's order, then any extra ones.
        """
        return self.manifest.conditions

    def image(self, image_id: str, condition: Condition | str = CLEAN) -> np.ndarray:
        """Return the decoded pixels of one image in one condition.

        Args:
            image_id: An image id from `ids`.
            condition: A condition from `conditions`, or its name. The default is the clean image.

        Returns:
            The image as an RGB uint8 array of shape (height, width, 3).

        Raises:
            InputError: If the benchmark has no such image id or condition, or if the file is
                missing or cannot be decoded.

        Examples:
            >>> bench.image(bench.ids[0], "fog_3")
        """
        name = str(condition)
        return decode_member(self, self.read(image_id, name), image_id, name)

    def label(self, image_id: str) -> np.ndarray:
        """Return the ground-truth label of one image, which is the same in every condition.

        Args:
            image_id: An image id from `ids`.

        Returns:
            A uint8 array of shape (height, width) with class ids, and 255 at ignored pixels.

        Raises:
            InputError: If the benchmark has no labels or no such image id, or if the file is
                missing or is not a valid label.

        Examples:
            >>> bench.label(bench.ids[0])
        """
        require_labels(self, "Reading a label")
        label = decode_member(self, self.read(image_id, LABELS), image_id, LABELS)
        classes = len(self.classes)
        if label.max() >= classes and ((label >= classes) & (label != IGNORE)).any():
            raise FileError(
                "not the label that was built; run the build again to repair it",
                self._locate(image_id, LABELS),
            )
        return label.astype(np.uint8, copy=False)

    def read(self, image_id: str, condition: Condition | str = CLEAN) -> bytes:
        """Return the encoded file of one image or label, without decoding it.

        Args:
            image_id: An image id from `ids`.
            condition: A condition from `conditions`, its name, or `"labels"` for the label file.

        Returns:
            The bytes of a JPEG or PNG file.

        Raises:
            InputError: If the benchmark has no such image id or condition, or if the file cannot
                be read.

        Examples:
            >>> Path("foggy.jpg").write_bytes(bench.read(bench.ids[0], "fog_3"))
        """
        return next(read_members(self, image_id, [str(condition)]))

    def info(self) -> dict[str, Any]:
        """Return a summary of the benchmark: its id, digest, dataset, size and build settings.

        Returns:
            The dictionary that `benchmark-builder info --json` prints.

        Examples:
            >>> bench.info()["conditions"]
            81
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
            raise InputError(f"{self.path} has no images of {name!r}. It has: {built}.")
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
    """Open a benchmark for reading.

    Only the manifest is read. Use `verify` to check the image and label files.

    Args:
        path: The benchmark's folder or its `manifest.json`. A `Benchmark` is returned unchanged.

    Returns:
        The benchmark, which is read in the same way for every container.

    Raises:
        InputError: If the path is not a finished benchmark, or if its manifest is damaged or comes
            from a newer release.

    Examples:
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
    """Yield the encoded file of one image id for each of `names` (conditions, or `"labels"`).

    The files of on-demand conditions are generated by corrupting the clean image. `clean` is a
    function that returns that image. By default, the image is read from the benchmark once.
    """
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
    """Return the decoded clean image, after verifying its file against the stored checksum.

    On-demand images are generated from the clean image and have no checksums of their own, so a
    changed clean file must be caught here.
    """
    data = benchmark.read(image_id)
    place = benchmark._locate(image_id, CLEAN.name)
    collection = benchmark.manifest.collections[CLEAN.name]
    path = f"{layout.CLEAN_FOLDER}/{collection.file_name(image_id)}"
    if _clean_checksums(benchmark.path, collection.checksums).get(path) != sha256(data):
        raise FileError("not the file that was built; run the build again to repair it", place)
    return decode_image(data, place)


@functools.lru_cache(maxsize=4)
def _clean_checksums(folder: Path, expected: str) -> dict[str, str]:
    path = folder / layout.checksum_file(CLEAN.name)
    if sha256(data := read_file(path)) != expected:
        raise FileError("not the file that was built; run the build again to repair it", path)
    return layout.parse_checksums(data)


def decode_member(benchmark: Benchmark, data: bytes, image_id: str, name: str) -> np.ndarray:
    """Decode the bytes of a benchmark file into a label or an RGB image.

    `name` is the file's condition, or `"labels"`. Corrupted images that the builder encoded use a
    faster decoder.
    """
    place = benchmark._locate(image_id, name)
    is_built = benchmark.manifest.description.settings is not None
    if name == LABELS:
        return stored_label(data, place, by_index=not is_built)
    return (decode_built_image if is_built and name != CLEAN.name else decode_image)(data, place)


def stored_label(data: bytes, name: object, *, by_index: bool = True) -> np.ndarray:
    """Decode a benchmark's label file into class ids of shape (height, width).

    With `by_index`, a palette PNG is read by its indices, as an adopted benchmark may require.
    Otherwise it is read by its grey levels. The builder stores class ids as grey levels, which
    survive when a PNG optimiser converts the file to a palette. `name` identifies the file in
    errors.
    """
    from manifests.imaging.class_maps import Reading, decode_class_map

    return Reading(frozenset(range(256)), by_index).numbers(decode_class_map(data, name), name)


def content_hash(
    data: bytes, collection: str, name: object, decoded: np.ndarray | None = None
) -> str:
    """Return the hash that represents one image or label file in a benchmark's digests.

    A PNG is hashed by its pixels, because its bytes vary with the zlib version. Any other file is
    hashed by its bytes. Pass the pixels as `decoded` to avoid decoding a PNG again.
    """
    if not data.startswith(PNG_SIGNATURE):
        return sha256(data)
    decode = stored_label if collection == LABELS else decode_image
    return pixels_hash(decode(data, name) if decoded is None else decoded)


def require_labels(benchmark: Benchmark, job: str) -> None:
    """Raise `InputError` if the benchmark has no labels.

    `job` names what needs the labels and starts the message, for example `"Scoring masks"`.
    """
    if not benchmark.dataset.has_labels:
        raise InputError(
            f"{job} needs labels, and {benchmark.path} has only unlabelled photographs. Use "
            "`evaluator run` to measure a model's stability on them."
        )


def check_labels(benchmark: Benchmark) -> None:
    """Raise `InputError` if the benchmark's labels do not match the digest in its manifest.

    Every label is checked, even if the caller goes on to use only some of the images.
    """
    if benchmark.dataset.has_labels:
        checked_digest(benchmark, LABELS, [pixels_hash(benchmark.label(i)) for i in benchmark.ids])


def checked_digest(benchmark: Benchmark, collection: str, hashes: Sequence[str]) -> str:
    """Return the digest of the labels or of one condition, after checking it against the manifest.

    `hashes` has the content hash of each file, in the order of the image ids. Raises `InputError`
    if the manifest records a different digest for `collection`.
    """
    digest = pairs_digest(zip(benchmark.ids, hashes, strict=True))
    if digest != benchmark.manifest.digests.get(collection, digest):
        what = "labels" if collection == LABELS else f"{collection} images"
        raise InputError(
            f"The {what} in {benchmark.path} do not match its manifest. `benchmark-builder "
            "verify` names the changed files, and running the build again repairs them."
        )
    return digest
