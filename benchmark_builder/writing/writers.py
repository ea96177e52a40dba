"""Store one block of files in either container, and leave a receipt of their hashes."""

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

ENTRY = np.dtype([("checksum", "S64"), ("content", "S64"), ("suffix", "S5"), ("size", "i8")])
BLOCK_SIZE = 8
DISK_BLOCK = 4096


# Given one id's input and some collections' names, yields that id's file for each in turn.
Producer = Callable[[Any, Sequence[str]], Iterator[File]]


class ImageBlock(NamedTuple):
    number: int
    ids: Sequence[str]
    inputs: Sequence[Any]
    names: Sequence[str]
    hints: np.ndarray | None  # entries (id, name) of an earlier, finished run


class PartsGoneError(InputError):
    """The work in progress vanished or changed under a running build."""


class Writer(ABC):
    def __init__(self, out: Path) -> None:
        self.out = out

    @abstractmethod
    def write_block(self, producer: Producer, block: ImageBlock) -> tuple[np.ndarray, Problems]:
        """Store the block's files unless they are there already. Gives entries by (id, name)."""

    @abstractmethod
    def finish(self, name: str, ids: Sequence[str], entries: np.ndarray) -> dict[str, str]:
        """Complete a collection. Gives the checksum of each of its files by path."""

    @abstractmethod
    def space_needed(self, sizes: dict[str, int], images: int) -> int:
        """Bytes still to be written, given each collection's size when complete."""

    def _receipt(self, number: int) -> Path:
        return self.out / WORK_FOLDER / f"{number}.json"

    def _read_receipt(self, number: int) -> dict[str, Any]:
        try:
            return json.loads(self._receipt(number).read_bytes())
        except (FileNotFoundError, ValueError):  # a power cut may leave it empty
            return {}

    def _write_receipt(self, number: int, receipt: dict[str, Any]) -> None:
        # Without the work folder a twin build has finished, and needs no receipts.
        with suppress(FileNotFoundError), replacing(self._receipt(number), durable=False) as draft:
            Path(draft).write_text(json.dumps(receipt))


def _entry(file: File) -> tuple[str, str, str, int]:
    checksum = sha256(file.data)
    return checksum, file.content or checksum, file.suffix, len(file.data)


class FolderWriter(Writer):
    def write_block(self, producer: Producer, block: ImageBlock) -> tuple[np.ndarray, Problems]:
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
                if name in known and (kept := _still_there(stem, name, *known[name])):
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
        folder = layout.folder_of(name)
        rows = zip(ids, entries["suffix"].tolist(), entries["checksum"].tolist(), strict=True)
        return {f"{folder}/{i}{suffix.decode()}": checksum.decode() for i, suffix, checksum in rows}

    def space_needed(self, sizes: dict[str, int], images: int) -> int:
        needed = 0
        for name, size in sizes.items():
            folder = self.out / layout.folder_of(name)
            missing = max(images - (len(os.listdir(folder)) if folder.is_dir() else 0), 0)
            needed += missing * (size // images + DISK_BLOCK // 2)
        return needed


class InPlaceWriter(FolderWriter):
    """Adds what a folder of the user's own lacks, and never writes over a file."""

    def _store(self, path: str, data: bytes) -> None:
        if not os.path.exists(path):
            super()._store(path, data)


def _still_there(
    stem: str, name: str, checksum: str, content: str, suffix: str, size: int
) -> tuple[str, str, str, int] | None:
    """The entry of a file that an earlier run wrote, if the file still has its checksum."""
    try:
        data = Path(stem + suffix).read_bytes()
    except FileNotFoundError:
        return None
    if sha256(data) != checksum:
        return None
    return checksum, content or content_hash(data, name, stem), suffix, len(data)


class Hdf5Writer(Writer):
    """A block is one part file, with its members end to end; `finish` gathers a collection."""

    def _part(self, number: int, names: Sequence[str]) -> Path:
        return self.out / WORK_FOLDER / f"{number}-{sha256(' '.join(names).encode())[:8]}.part"

    def write_block(self, producer: Producer, block: ImageBlock) -> tuple[np.ndarray, Problems]:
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
        try:
            for name in block.names:
                for _ in self._members(receipt, name):
                    pass
        except PartsGoneError:
            return False
        return True

    def _members(self, receipt: dict[str, Any], name: str) -> Iterator[bytes]:
        gone = PartsGoneError(f"The parts in {self.out} changed. Run the same command again.")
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
        """Parts and containers lie side by side until the manifest is written."""
        unmade = sum(s for n, s in sizes.items() if not (self.out / layout.hdf5_file(n)).exists())
        parts = sum(part.stat().st_size for part in self.out.glob(f"{WORK_FOLDER}/*.part"))
        return unmade + max(unmade - parts, 0)


def writer_for(out: Path, container: Container, in_place: bool) -> Writer:
    if container == "hdf5":
        return Hdf5Writer(out)
    return InPlaceWriter(out) if in_place else FolderWriter(out)


def write_id_list(out: Path, ids: Sequence[str]) -> None:
    write_atomically(out / layout.ID_LIST, "".join(f"{image_id}\n" for image_id in ids))


def link_groups(out: Path, collections: Collection[str], *, in_place: bool) -> None:
    """Give each group the id list and the labels: as links or, where links fail, as copies."""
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
