"""The image or label files under a folder or a name pattern, by id."""

import fnmatch
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from manifests.sources.datasets import ID_MARK
from manifests.sources.id_lists import IMAGE_SUFFIXES, USUAL_SUFFIXES, composed
from manifests.support.errors import FileFault

LABEL_SUFFIXES = (*IMAGE_SUFFIXES, ".mat")


def _folders(root: Path, parts: Sequence[str]) -> list[Path]:
    """Unlike a glob, this lets an unreadable folder raise its error."""
    found = [root] if root.is_dir() else []
    for part in parts:
        if "*" in part:
            names = [(folder, n) for folder in found for n in sorted(os.listdir(folder))]
            found = [f / n for f, n in names if n[0] != "." and fnmatch.fnmatchcase(n, part)]
        else:
            found = [folder / part for folder in found]
        found = [folder for folder in found if folder.is_dir()]
    return found


class ImageFolder:
    """Files by id, whatever their extension, its letter case, and the Unicode form of the name."""

    def __init__(
        self, root: Path, pattern: str = "", suffixes: Sequence[str] = IMAGE_SUFFIXES
    ) -> None:
        *parts, name = (pattern if ID_MARK in pattern else f"{pattern}/{ID_MARK}").split("/")
        stem, suffix = os.path.splitext(name)
        around = (stem if suffix.lower() in suffixes else name).split(ID_MARK)
        before, after = (re.escape(text).replace(r"\*", ".*") for text in around)
        self.path = root.joinpath(*parts)
        self.folders = _folders(root, parts)
        self.others: list[Path] = []  # subfolders, and files of other names or kinds
        self._cause_of_missing = ""
        self._files: dict[str, list[tuple[str, Path]]] = {}
        for path in self._entries():
            match = re.fullmatch(f"{before}(.+){after}", path.stem)
            if match and path.suffix.lower() in suffixes:
                self._files.setdefault(composed(match[1]), []).append((match[1], path))
            else:
                self.others.append(path)

    def _entries(self) -> Iterator[Path]:
        for folder in self.folders:
            # macOS keeps metadata under such names.
            yield from (folder / n for n in sorted(os.listdir(folder)) if not n.startswith("._"))

    @property
    def ids(self) -> list[str]:
        return sorted(files[0][0] for files in self._files.values())

    def __contains__(self, image_id: str) -> bool:
        return composed(image_id) in self._files

    def file_of(self, image_id: str) -> Path:
        files = [path for _, path in self._files.get(composed(image_id), [])]
        files = [path for path in files if path.suffix.lower() in USUAL_SUFFIXES] or files
        if not files:
            raise self._missing(image_id)
        if len(files) > 1:
            names = " and ".join(os.path.relpath(path, self.path) for path in files)
            raise FileFault("two files for one id; keep one", self.path, names)
        return files[0]

    def _missing(self, image_id: str) -> FileFault:
        # The first miss words the cause, so that ten thousand of them stay quick.
        self._cause_of_missing = self._cause_of_missing or self._why_missing(image_id)
        return FileFault(self._cause_of_missing, self.path / image_id)

    def _why_missing(self, image_id: str) -> str:
        """Names a file that is there, if one has the id, or the start of it, in its name."""
        files = [*self.others, *(files[0][1] for files in self._files.values())]
        holding = re.compile(rf"(.*[\W_])?{re.escape(image_id)}([\W_].*)?")
        start = re.split(r"[\W_](?=[^\W_]*$)", image_id)[0]
        cause = "listed, but there is no such"
        if near := next((path for path in files if holding.fullmatch(path.stem)), None):
            if near.stem == image_id:
                return f"{cause} image file, only {near.name}; save such files as PNG"
            pattern = f"{near.parent.name}/{near.name.replace(image_id, ID_MARK, 1)}"
            return f'{cause} file, only names like {near.name}; the pattern "{pattern}" would fit'
        named_alike = (path for path in files if re.match(rf"{re.escape(start)}[\W_]", path.name))
        if start != image_id and (near := next(named_alike, None)):
            ours, theirs = image_id.removeprefix(start), near.name.removeprefix(start)
            return (
                f"{cause} file; restore it or, if {near.name} is meant, end the definition's "
                f'patterns in "{ID_MARK}{ours}" for images and "{ID_MARK}{theirs}" for labels'
            )
        return f"{cause} image file; restore it"
