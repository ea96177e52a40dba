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

MAX_DEPTH = 8  # the deepest folder that is searched; this also ends a loop of symbolic links
ENCRYPTED = 0x1
UTF8_NAME = 0x800
OPEN_ARCHIVES = 128  # a submission may have a separate archive for each condition


class Zipped(NamedTuple):
    """The path of a file inside a zip archive."""

    key: str  # the path as `zipfile` decodes it, for opening the file
    name: str  # the path as the user wrote it, for matching and for messages


Member = str | Zipped  # a file on disk is given by its name within its folder


class Folder(NamedTuple):
    """A folder on disk or inside a zip archive, with the files that it directly contains."""

    path: str  # the path of the folder, or of the archive that contains it
    parts: tuple[str, ...]  # folder names from the root to this one; an archive counts as a folder
    entries: dict[str, Member]  # by file name


def list_folders(root: Path) -> Iterator[Folder]:
    """Yield every folder under `root`, which is a folder or a zip archive.

    Zip archives that are found on disk are listed too. Hidden folders and `__MACOSX` are skipped.
    """
    if not root.exists():
        raise InputError(f"{root} does not exist.")
    if not root.is_dir():
        yield from _list_archive(str(root), (root.stem,))
        return
    for path, subfolders, files in os.walk(root, onerror=_raise, followlinks=True):
        parts = (root.absolute().name, *Path(path).relative_to(root).parts)
        subfolders[:] = sorted(filter(_is_content, subfolders)) if len(parts) < MAX_DEPTH else []
        # Every condition has the same file names, so interning them saves memory.
        yield Folder(path, parts, {composed(name): name for name in map(sys.intern, files)})
        for name in sorted(files):
            if name.lower().endswith(".zip") and _is_content(name):
                yield from _list_archive(os.path.join(path, name), (*parts, name[: -len(".zip")]))


def _raise(error: OSError) -> None:
    raise error


def _name_of(member: zipfile.ZipInfo) -> str:
    """Decode a member's name. `zip` on Linux and macOS writes UTF-8 without setting its flag."""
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
        raise InputError(f"{path} is not a folder or a complete zip archive.") from error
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
    return "in the archive twice; make a new archive" if repeated else None


def locate(path: str, entry: Member) -> str:
    """Return a file's full path for messages: `folder/name`, or `archive.zip:name` if zipped."""
    return f"{path}/{entry}" if isinstance(entry, str) else f"{path}:{entry.name}"


def read_entry(path: str, entry: Member) -> bytes:
    """Return the bytes of one file in the folder or zip archive at `path`."""
    if isinstance(entry, str):
        if entry.endswith(".npy"):  # it may be huge, so check its header before reading it
            with suppress(OSError), open(locate(path, entry), "rb") as file:
                check_array_header(file, locate(path, entry))
        return read_file(locate(path, entry))
    try:
        archive = _archive(path)
        with archive.open(entry.key) as file:
            return file.read(archive.getinfo(entry.key).file_size + 1)
    except (OSError, EOFError, KeyError, zipfile.BadZipFile, zlib.error) as error:
        raise FileError("damaged in the archive; zip it again", locate(path, entry)) from error


def close_archives() -> None:
    """Close the zip archives that this process has kept open for reading."""
    _open_archive.cache_clear()


def _archive(path: str) -> zipfile.ZipFile:
    """Return the open zip archive at `path`.

    Reading an archive's directory is slow, so each process keeps it open until the file changes.
    """
    status = os.stat(path)
    return _open_archive(path, (os.getpid(), status.st_ino, status.st_mtime_ns, status.st_size))


@functools.lru_cache(maxsize=OPEN_ARCHIVES)
def _open_archive(path: str, version: object) -> zipfile.ZipFile:
    return zipfile.ZipFile(path)
