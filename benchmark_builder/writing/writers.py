"""Writers that store a benchmark's files in folders or in HDF5, one block of images at a time.

After each block, a writer saves a receipt: a JSON file with the hashes of the files written. A
resumed build uses the receipts to skip finished work. A collection is the labels, or the images of
one condition.
"""

import json
import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from manifests import layout
from manifests.benchmark import content_hash
from manifests.manifest import WORK_FOLDER, Container
from manifests.support.atomic import replacing, temporary_name, write_atomically
from manifests.support.errors import FileError, InputError, Problems
from manifests.support.hashes import file_sha256, sha256
from manifests.variants import File

# What is recorded about each written file: the hash of its bytes, its content hash, its extension
# and its size in bytes.
ENTRY = np.dtype([("checksum", "S64"), ("content", "S64"), ("suffix", "S5"), ("size", "i8")])
BLOCK_SIZE = 8
DISK_BLOCK = 4096


# A producer is called with one image's input and a list of collection names. It yields that
# image's file for each of the names, in order.
Producer = Callable[[Any, Sequence[str]], Iterator[File]]


class ImageBlock(NamedTuple):
    """A batch of consecutive image ids that one worker writes as a single task.

    Attributes:
        number: The position of the block among all blocks, from 0.
        ids: The image ids in the block.
        inputs: For each id, the argument for the producer, which makes that image's files.
        names: The collections to write: `labels` and condition names.
        hints: The files' checksums from an earlier finished build, as an `ENTRY` array of shape
            (ids, names), or None if there was no such build.
    """

    number: int
    ids: Sequence[str]
    inputs: Sequence[Any]
    names: Sequence[str]
    hints: np.ndarray | None


class PartsGoneError(InputError):
    """The error raised when a running build's intermediate files are removed or changed."""


class Writer(ABC):
    """The base class for storing a benchmark's files in the folder `out`, in one container."""

    def __init__(self, out: Path) -> None:
        self.out = out

    @abstractmethod
    def write_block(self, producer: Producer, block: ImageBlock) -> tuple[np.ndarray, Problems]:
        """Make and store the files of a block of images, skipping work that is already done.

        Returns the files' hashes, extensions and sizes as an `ENTRY` array of shape (ids, names),
        together with the errors for files that could not be made.
        """

    @abstractmethod
    def finish(self, name: str, ids: Sequence[str], entries: np.ndarray) -> dict[str, str]:
        """Finish storing the labels or one condition, and return its files' checksums by path."""

    @abstractmethod
    def space_needed(self, sizes: dict[str, int], images: int) -> int:
        """Estimate how many more bytes of disk space the build needs.

        `sizes` has the final size of the labels and of each condition, and `images` is the number
        of image ids.
        """

    def _receipt(self, number: int) -> Path:
        return self.out / WORK_FOLDER / f"{number}.json"

    def _read_receipt(self, number: int) -> dict[str, Any]:
        try:
            return json.loads(self._receipt(number).read_bytes())
        except (FileNotFoundError, ValueError):  # a power cut may leave the receipt empty
            return {}

    def _write_receipt(self, number: int, receipt: dict[str, Any]) -> None:
        # If the work folder is gone, a concurrent build has finished, and no receipt is needed.
        with suppress(FileNotFoundError), replacing(self._receipt(number), durable=False) as draft:
            Path(draft).write_text(json.dumps(receipt))


def _entry(file: File) -> tuple[str, str, str, int]:
    """Return a file's `ENTRY` fields: its checksum, content hash, extension and size."""
    checksum = sha256(file.data)
    return checksum, file.content or checksum, file.suffix, len(file.data)


class FolderWriter(Writer):
    """A writer that stores each image and label as a separate file, in the paper's folders."""

    def write_block(self, producer: Producer, block: ImageBlock) -> tuple[np.ndarray, Problems]:
        """Write each file of a block of images, unless it exists with its recorded checksum."""
        receipt = self._read_receipt(block.number)
        problems = Problems()
        entries = np.zeros((len(block.ids), len(block.names)), ENTRY)
        folders = [f"{self.out}/{layout.folder_of(name)}" for name in block.names]
        for row, (image_id, source) in enumerate(zip(block.ids, block.inputs, strict=True)):
            known = receipt.setdefault(image_id, {})
            missing = []
            for column, name in enumerate(block.names):
                if block.hints is not None and (hint := block.hints[row, column])["checksum"]:
                    known[name] = hint["checksum"].decode(), "", hint["suffix"].decode(), 0
                stem = f"{folders[column]}/{image_id}"
                if name in known and (kept := _entry_if_intact(stem, name, *known[name])):
                    entries[row, column] = kept
                else:
                    missing.append(column)
            try:
                files = producer(source, [block.names[column] for column in missing])
                for column, file in zip(missing, files, strict=False):
                    self._store(f"{folders[column]}/{image_id}{file.suffix}", file.data)
                    entries[row, column] = known[block.names[column]] = _entry(file)
            except FileError as error:
                problems.add(error)
        self._write_receipt(block.number, receipt)
        return entries, problems

    def _store(self, path: str, data: bytes) -> None:
        write_atomically(path, data, durable=False)

    def finish(self, name: str, ids: Sequence[str], entries: np.ndarray) -> dict[str, str]:
        """Return the checksums of the labels or of one condition's images, by relative path."""
        folder = layout.folder_of(name)
        rows = zip(ids, entries["suffix"].tolist(), entries["checksum"].tolist(), strict=True)
        return {f"{folder}/{i}{suffix.decode()}": checksum.decode() for i, suffix, checksum in rows}

    def space_needed(self, sizes: dict[str, int], images: int) -> int:
        """Estimate the disk space, in bytes, for the files that have not been written yet."""
        needed = 0
        for name, size in sizes.items():
            folder = self.out / layout.folder_of(name)
            missing = max(images - (len(os.listdir(folder)) if folder.is_dir() else 0), 0)
            needed += missing * (size // images + DISK_BLOCK // 2)
        return needed


class InPlaceWriter(FolderWriter):
    """A writer that adds missing files to a user's existing folder, and never overwrites a file."""

    def _store(self, path: str, data: bytes) -> None:
        if not os.path.exists(path):
            super()._store(path, data)


def _entry_if_intact(
    stem: str, name: str, checksum: str, content: str, suffix: str, size: int
) -> tuple[str, str, str, int] | None:
    """Return the `ENTRY` fields of a file from an earlier run, or None if it is gone or changed."""
    try:
        data = Path(stem + suffix).read_bytes()
    except FileNotFoundError:
        return None
    if sha256(data) != checksum:
        return None
    return checksum, content or content_hash(data, name, stem), suffix, len(data)


class Hdf5Writer(Writer):
    """A writer that stores the labels and each condition's images in one HDF5 file each.

    The files of each block of images are first concatenated in a temporary part file. `finish` then
    copies them from all the part files into the HDF5 file.
    """

    def _part(self, number: int, names: Sequence[str]) -> Path:
        return self.out / WORK_FOLDER / f"{number}-{sha256(' '.join(names).encode())[:8]}.part"

    def write_block(self, producer: Producer, block: ImageBlock) -> tuple[np.ndarray, Problems]:
        """Write the files of a block of images to one part file, unless an intact one exists."""
        receipt = self._read_receipt(block.number)
        problems = Problems()
        if not self._covers(receipt, block):
            part = self._part(block.number, block.names)
            receipt = {"part": part.name, "entries": {name: [] for name in block.names}}
            try:
                with replacing(part, durable=False) as draft, open(draft, "wb") as stream:
                    for source in block.inputs:
                        files = producer(source, block.names)
                        for name, file in zip(block.names, files, strict=True):
                            receipt["entries"][name].append([stream.tell(), *_entry(file)])
                            stream.write(file.data)
            except FileError as error:
                problems.add(error)
                return np.zeros((len(block.ids), len(block.names)), ENTRY), problems
            except FileNotFoundError as error:
                raise PartsGoneError(f"{part.parent} was removed during the build.") from error
            self._write_receipt(block.number, receipt)
        columns = [[tuple(row[1:]) for row in receipt["entries"][name]] for name in block.names]
        return np.array(columns, ENTRY).T, problems

    def _covers(self, receipt: dict[str, Any], block: ImageBlock) -> bool:
        """Return whether the receipt's part file has intact data for all of the block's files."""
        try:
            for name in block.names:
                for _ in self._members(receipt, name):
                    pass
        except PartsGoneError:
            return False
        return True

    def _members(self, receipt: dict[str, Any], name: str) -> Iterator[bytes]:
        gone = PartsGoneError(
            f"The build's temporary files in {self.out} were changed or removed. Run the same "
            "command again."
        )
        try:
            with open(self.out / WORK_FOLDER / receipt["part"], "rb") as part:
                for offset, checksum, _, _, size in receipt["entries"][name]:
                    part.seek(offset)
                    data = part.read(size)
                    if sha256(data) != checksum:
                        raise gone
                    yield data
        except (KeyError, FileNotFoundError):
            raise gone from None

    def finish(self, name: str, ids: Sequence[str], entries: np.ndarray) -> dict[str, str]:
        """Write a condition's or the labels' HDF5 file from the parts, and return its checksum."""
        from manifests.hdf5 import write_members

        def members() -> Iterator[bytes]:
            for number in range(-(-len(ids) // BLOCK_SIZE)):
                yield from self._members(self._read_receipt(number), name)

        path = self.out / layout.hdf5_file(name)
        try:
            write_members(path, ids, entries["content"], entries["size"].tolist(), members())
        except FileNotFoundError as error:
            raise PartsGoneError(f"{path} was removed while it was written.") from error
        return {path.name: file_sha256(path)}

    def space_needed(self, sizes: dict[str, int], images: int) -> int:
        """Estimate the disk space, in bytes, for the remaining part files and HDF5 files.

        Both are counted, because the part files are kept until the manifest is written.
        """
        unmade = sum(s for n, s in sizes.items() if not (self.out / layout.hdf5_file(n)).exists())
        parts = sum(part.stat().st_size for part in self.out.glob(f"{WORK_FOLDER}/*.part"))
        return unmade + max(unmade - parts, 0)


def writer_for(out: Path, container: Container, in_place: bool) -> Writer:
    """Return the writer for a storage container. An `in_place` writer never overwrites a file."""
    if container == "hdf5":
        return Hdf5Writer(out)
    return InPlaceWriter(out) if in_place else FolderWriter(out)


def write_id_list(out: Path, ids: Sequence[str]) -> None:
    """Write the benchmark's image ids to `val_id.txt`, one on each line."""
    write_atomically(out / layout.ID_LIST, "".join(f"{image_id}\n" for image_id in ids))


def link_groups(out: Path, collections: Collection[str], *, in_place: bool) -> None:
    """Link the id list and the labels into each corruption group's folder, such as `blurs`.

    The paper's scripts expect them there. They are copied where symbolic links cannot be created.
    """
    for group in layout.linked_groups(collections):
        for name in layout.GROUP_LINKS:
            link, original = out / group / name, out / name
            if link.resolve() == original.resolve() or (in_place and link.exists()):
                continue
            draft = temporary_name(link.parent)
            try:
                os.symlink(f"../{name}", draft, target_is_directory=original.is_dir())
                os.replace(draft, link)
            except OSError:
                Path(draft).unlink(missing_ok=True)
                if original.is_dir():
                    shutil.copytree(original, link, dirs_exist_ok=True)
                else:
                    write_atomically(link, original.read_bytes())
