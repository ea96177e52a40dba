"""Look up image or label files by image id, in a folder or by a file name pattern."""

import bisect
import fnmatch
import os
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from manifests.sources.datasets import ID_MARK
from manifests.sources.id_lists import IMAGE_SUFFIXES, USUAL_SUFFIXES, composed
from manifests.support.errors import FileError, first_few

LABEL_SUFFIXES = (*IMAGE_SUFFIXES, ".mat")
LOSSLESS_SUFFIXES = (".png", ".tif", ".tiff", ".bmp", ".mat")
TWO_FILES = (
    'two files for one id; say which is meant by a pattern, such as "{id}.jpg" or "{id}.png"'
)
SEVERAL_FILES = (
    "several files for one image, as when a tool exports one for each class or region; merge them "
    "into one PNG of class ids or, if one of them already has every class, match only that one"
)


def _folders(root: Path, parts: Sequence[str]) -> list[Path]:
    """Return the folders under `root` that match the path components `parts`, which may have `*`.

    Unlike `glob`, this raises an error for an unreadable folder instead of skipping it.
    """
    found = [root] if root.is_dir() else []
    for part in parts:
        if "*" in part:
            names = [(folder, n) for folder in found for n in sorted(os.listdir(folder))]
            found = [f / n for f, n in names if n[0] != "." and fnmatch.fnmatchcase(n, part)]
        else:
            found = [folder / part for folder in found]
        found = [folder for folder in found if folder.is_dir()]
    return found


class Pattern(NamedTuple):
    """A parsed path pattern for the images or labels in a dataset definition.

    A plain folder is treated as the pattern `folder/{id}`.
    """

    folders: list[str]
    stem: re.Pattern[str]  # matches a file's stem, and captures the image id
    literal_length: int  # the number of characters in the stem other than `{id}` and `*`
    suffix: str  # the extension that the pattern states, or empty
    suffixes: Sequence[str]  # the extensions that are accepted

    @classmethod
    def parse(cls, text: str, suffixes: Sequence[str] = IMAGE_SUFFIXES) -> "Pattern":
        """Parse a folder, or a pattern such as `gt/*/{id}_mask.png`.

        `suffixes` lists the file extensions to accept.
        """
        *folders, name = (text if ID_MARK in text else f"{text}/{ID_MARK}").split("/")
        stem, suffix = os.path.splitext(name)
        if suffix.lower() not in suffixes:
            stem = name
            suffix = ""
        around = stem.split(ID_MARK)
        before, after = (re.escape(part).replace(r"\*", ".*") for part in around)
        literal_length = len("".join(around).replace("*", ""))
        return cls(
            folders, re.compile(f"{before}(.+){after}"), literal_length, suffix.lower(), suffixes
        )

    def id_of(self, path: Path) -> str | None:
        """Return the image id in a file's name, or None if the name does not match the pattern."""
        match = self.stem.fullmatch(path.stem)
        return match[1] if match and path.suffix.lower() in self.suffixes else None

    def closeness(self, path: Path) -> tuple[int, bool]:
        """Return a sort key for how specifically this pattern matches a file. Higher is closer.

        The key is the number of literal characters in the pattern's stem, and then whether the
        pattern states the file's extension.
        """
        return self.literal_length, path.suffix.lower() == self.suffix


class ImageFolder:
    """An index from image id to file, for the images or labels that match one pattern.

    Lookups ignore the letter case of the extension and the Unicode normalisation of the name. If
    the pattern states an extension, a file with that extension is preferred, and other extensions
    are a fallback. A file that matches one of the `rivals` patterns more specifically is left out,
    so that images and labels can share a folder.
    """

    def __init__(
        self, root: Path, pattern: Pattern | None = None, rivals: Sequence[Pattern] = ()
    ) -> None:
        self.pattern = pattern = pattern or Pattern.parse("")
        self.path = root.joinpath(*pattern.folders)
        self.folders = _folders(root, pattern.folders)
        self.others: list[Path] = []  # subfolders, and files that do not match the pattern
        self._cause_of_missing = ""
        self._files: dict[str, list[tuple[str, Path]]] = {}
        shared = [(rival, set(_folders(root, rival.folders))) for rival in rivals]
        for path in self._entries():
            near = (rival for rival, folders in shared if path.parent in folders)
            if (image_id := pattern.id_of(path)) is None:
                self.others.append(path)
            elif not any(
                r.id_of(path) and r.closeness(path) > pattern.closeness(path) for r in near
            ):
                self._files.setdefault(composed(image_id), []).append((image_id, path))

    def _entries(self) -> Iterator[Path]:
        for folder in self.folders:
            # Skip the `._` files in which macOS keeps metadata.
            yield from (folder / n for n in sorted(os.listdir(folder)) if not n.startswith("._"))

    @property
    def ids(self) -> list[str]:
        """The sorted image ids of all files that match the pattern."""
        return sorted(files[0][0] for files in self._files.values())

    def __contains__(self, image_id: str) -> bool:
        return composed(image_id) in self._files

    def file_of(self, image_id: str) -> Path:
        """Return the file for an image id, or raise `FileError` if it is missing or ambiguous."""
        files = [path for _, path in self._files.get(composed(image_id), [])]
        for preferred in ([self.pattern.suffix], USUAL_SUFFIXES):
            files = [path for path in files if path.suffix.lower() in preferred] or files
        if not files:
            raise self._missing(image_id)
        if len(files) > 1:
            names = " and ".join(os.path.relpath(path, self.path) for path in files)
            differ_in_suffix_only = len({path.with_suffix("") for path in files}) == 1
            is_of_labels = self.pattern.suffixes == LABEL_SUFFIXES
            cause = SEVERAL_FILES if is_of_labels and not differ_in_suffix_only else TWO_FILES
            raise FileError(cause, self.path, names)
        return files[0]

    def _missing(self, image_id: str) -> FileError:
        # Diagnose only the first missing file and reuse the text, since thousands may be missing.
        self._cause_of_missing = self._cause_of_missing or self._why_missing(image_id)
        return FileError(self._cause_of_missing, self.path / image_id)

    def _why_missing(self, image_id: str) -> str:
        """Return the error text for an id with no file, naming any file with a similar name."""
        files = [*self.others, *(path for files in self._files.values() for _, path in files)]
        holding = re.compile(rf"(.*[\W_])?{re.escape(image_id)}([\W_].*)?")
        start = re.split(r"[\W_](?=[^\W_]*$)", image_id)[0]
        cause = "listed, but there is no such"
        named = [path for path in files if holding.fullmatch(path.stem)]
        if several := self._own_label_files(image_id, named):
            return f"{SEVERAL_FILES} ({first_few(several)})"
        if near := next(iter(named), None):
            before, after = holding.findall(near.stem)[0]
            if several := self._several_for_one_id(near, before, after, files):
                return f"{SEVERAL_FILES} ({first_few(several)})"
            if near.stem == image_id:
                return f"{cause} image file, only {near.name}; save such files as PNG"
            pattern = f"{near.parent.name}/{before}{ID_MARK}{after}{near.suffix}"
            return f'{cause} file, only names like {near.name}; the pattern "{pattern}" would fit'
        named_alike = (path for path in files if re.match(rf"{re.escape(start)}[\W_]", path.name))
        if start != image_id and (near := next(named_alike, None)):
            if several := self._several_for_one_id(near, "", near.stem.removeprefix(start), files):
                return f"{SEVERAL_FILES} ({first_few(several)})"
            image_ending, label_ending = image_id.removeprefix(start), near.name.removeprefix(start)
            return (
                f"{cause} file; restore it or, if {near.name} is meant, end the definition's "
                f'patterns in "{ID_MARK}{image_ending}" for images and '
                f'"{ID_MARK}{label_ending}" for labels'
            )
        return f"{cause} image file; restore it"

    def _own_label_files(self, image_id: str, named: list[Path]) -> list[str]:
        """Return an image's label files if it has several, named after it or in subfolders."""
        if self.pattern.suffixes != LABEL_SUFFIXES:
            return []
        beside = [path for path in named if path.stem != image_id]
        below = [f for d in self.others if d.is_dir() for f in d.iterdir() if f.stem == image_id]
        own = (path for path in (*beside, *below) if path.suffix.lower() in LOSSLESS_SUFFIXES)
        return _if_several([os.path.relpath(path, self.path) for path in own])

    def _several_for_one_id(
        self, near: Path, before: str, after: str, files: list[Path]
    ) -> list[str]:
        """Return the label files of an image that has several, or an empty list if none is found.

        A pattern derived from `near` would drop some of those files, so it must not be suggested.
        `near` is a file or folder whose stem is an id between `before` and `after`. Other images
        are searched too, because the image of `near` may have only one labelled region.
        """
        if self.pattern.suffixes != LABEL_SUFFIXES:
            return []
        if near.is_dir():
            return _if_several([f"{near.name}/{name}" for name in sorted(os.listdir(near))])
        alike = sorted(path.name for path in files if path.suffix.lower() == near.suffix.lower())
        separator = after[:1]
        if not separator:
            return []
        # The names are sorted, so those that begin with one id follow each other.
        ending = after + near.suffix
        for start in (
            name.removesuffix(ending) + separator for name in alike if name.endswith(ending)
        ):
            first, last = (
                bisect.bisect_left(alike, start + end) for end in ("", chr(sys.maxunicode))
            )
            if last - first > 1:
                return alike[first:last]
        return []


def _if_several(names: list[str]) -> list[str]:
    return names if len(names) > 1 else []
