"""List and read the files of a folder or a zip archive. Nothing is ever unpacked to disk."""

import functools
import os
import stat
import sys
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from evaluator.predictions.masks import check_array_header
from manifests.imaging.images import MAX_FILE_BYTES, read_file
from manifests.sources.id_lists import composed
from manifests.support.errors import FileError, InputError, Problems

MAX_DEPTH = 8  # also ends a loop of links
ENCRYPTED = 0x1
UTF8_NAME = 0x800
OPEN_ARCHIVES = 128  # a submission may have one for each condition


class Zipped(NamedTuple):
    """A file in an archive."""

    key: str  # its path as `zipfile` spells it
    name: str  # and as the user does


Member = str | Zipped  # a file on disk goes by its name in its folder


class Folder(NamedTuple):
    """A folder on disk or in an archive."""

    path: str  # of the folder itself, or of the archive
    parts: tuple[str, ...]  # the folders that lead to it; an archive counts as one
    entries: dict[str, Member]  # by file name


def list_folders(root: Path) -> Iterator[Folder]:
    if not root.exists():
        raise InputError(f"{root} does not exist.")
    if not root.is_dir():
        yield from _list_archive(str(root), (root.stem,))
        return
    for path, subfolders, files in os.walk(root, onerror=_raise, followlinks=True):
        parts = (root.absolute().name, *Path(path).relative_to(root).parts)
        subfolders[:] = sorted(filter(_is_content, subfolders)) if len(parts) < MAX_DEPTH else []
        # Every condition has the same file names, so they share the strings.
        yield Folder(path, parts, {composed(name): name for name in map(sys.intern, files)})
        for name in sorted(files):
            if name.lower().endswith(".zip") and _is_content(name):
                yield from _list_archive(os.path.join(path, name), (*parts, name[: -len(".zip")]))


def _raise(error: OSError) -> None:
    raise error


def _name_of(member: zipfile.ZipInfo) -> str:
    """`zip` on Linux and macOS writes UTF-8 without saying so."""
    if not member.flag_bits & UTF8_NAME and not member.filename.isascii():
        with suppress(UnicodeError):
            return member.filename.encode("cp437").decode()
    return member.filename


def _is_content(name: str) -> bool:
    return not name.startswith(".") and name != "__MACOSX"


def _list_archive(path: str, parts: tuple[str, ...]) -> Iterator[Folder]:
    try:
        members = _archive(path).infolist()
    except (zipfile.BadZipFile, NotImplementedError) as error:
        raise InputError(f"{path} is not a folder or a whole zip archive.") from error
    folders: dict[tuple[str, ...], dict[str, Member]] = defaultdict(dict)
    problems = Problems()
    for member in members:
        entry = Zipped(member.filename, _name_of(member))
        *inside, name = composed(entry.name).replace("\\", "/").split("/")
        entries = folders[tuple(part for part in inside if part != ".")]
        if cause := _why_refused(member, inside, repeated=name in entries):
            problems.add(FileError(cause, member.filename))
        elif name:
            entries[sys.intern(name)] = entry
    problems.refuse(f"The archive {path} is refused")
    for inner, entries in sorted(folders.items()):
        if all(map(_is_content, inner)):
            yield Folder(path, (*parts, *inner), entries)


def _why_refused(member: zipfile.ZipInfo, folders: list[str], *, repeated: bool) -> str | None:
    if ".." in folders or folders[:1] == [""]:
        return "a path that leaves the archive; zip the folder from inside it"
    if stat.S_ISLNK(member.external_attr >> 16):
        return "a link; zip the files themselves"
    if member.file_size > MAX_FILE_BYTES:
        return f"over the limit of {MAX_FILE_BYTES >> 20} MiB for a file"
    if member.flag_bits & ENCRYPTED:
        return "encrypted; zip it without a password"
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        return "compressed by an unusual method; use the usual one, deflate"
    return "in the archive twice; make the archive afresh" if repeated else None


def locate(path: str, entry: Member) -> str:
    return f"{path}/{entry}" if isinstance(entry, str) else f"{path}:{entry.name}"


def read_entry(path: str, entry: Member) -> bytes:
    if isinstance(entry, str):
        if entry.endswith(".npy"):  # it may be huge
            with suppress(OSError), open(locate(path, entry), "rb") as file:
                check_array_header(file, locate(path, entry))
        return read_file(locate(path, entry))
    try:
        archive = _archive(path)
        with archive.open(entry.key) as file:
            return file.read(archive.getinfo(entry.key).file_size + 1)
    except (OSError, EOFError, KeyError, zipfile.BadZipFile, zlib.error) as error:
        raise FileError("damaged in the archive; make it again", locate(path, entry)) from error


def close_archives() -> None:
    _open_archive.cache_clear()


def _archive(path: str) -> zipfile.ZipFile:
    """Its directory is slow to read, so each process keeps it open while the file is unchanged."""
    status = os.stat(path)
    return _open_archive(path, (os.getpid(), status.st_ino, status.st_mtime_ns, status.st_size))


@functools.lru_cache(maxsize=OPEN_ARCHIVES)
def _open_archive(path: str, version: object) -> zipfile.ZipFile:
    return zipfile.ZipFile(path)
