"""Find photographs with no labels, in folders as phones and people leave them."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from manifests.sources.datasets import Dataset, Layout
from manifests.sources.id_lists import IMAGE_SUFFIXES, composed, is_plain_id, split_image_name
from manifests.sources.splits import Sample
from manifests.support.console import note
from manifests.support.errors import InputError, first_few
from manifests.support.hashes import sha256

# A model that runs on them brings its own classes.
PHOTOS = Dataset(
    name="photos",
    title="Photos",
    classes=("Background", "Foreground"),
    benchmark=Layout(images=(".",), labels=()),
)
DEFAULT_MAX_SIDE = 512
PHOTO_SUFFIXES = (*IMAGE_SUFFIXES, ".heic", ".heif", ".avif")
RUN_KEY_FILE = ".run-key"
# A folder with all the names of a set holds masks, a benchmark, or an unfinished one.
MARKS_OF_OUTPUT = ({RUN_KEY_FILE}, {"manifest.json", "checksums"}, {".work"})
THUMBNAIL_FOLDERS = ("@eaDir", "__MACOSX")  # Synology's, and those of a zip from a Mac
LONGEST_ID = 200  # bytes, so that it can name a file


def find_photographs(source: Path) -> list[Sample]:
    """One file, or those under a folder, in the order of their ids. It says what it skips."""
    if source.is_file():
        return [Sample(_ids_of([Path(source.name)])[0], source, None)]
    if not source.is_dir():
        raise InputError(f"{source} does not exist.")
    skipped: Counter[str] = Counter()
    paths = []
    for path in _files_under(source, skipped, {source.resolve()}):
        if path.suffix.lower() in PHOTO_SUFFIXES:
            paths.append(path)
        else:
            skipped[path.suffix.lower() or path.name] += 1
    kinds = first_few([f"{kind} ({count:,})" for kind, count in skipped.most_common()])
    if not paths:
        others = f" It has: {kinds}." if skipped else ""
        raise InputError(f"{source} holds no photograph ({', '.join(PHOTO_SUFFIXES)}).{others}")
    if skipped:
        note(f"Found {len(paths):,} photographs, and skipped {skipped.total():,} others: {kinds}.")
    ids = _ids_of([path.relative_to(source) for path in paths])
    return sorted(Sample(image_id, path, None) for image_id, path in zip(ids, paths, strict=True))


def _files_under(folder: Path, skipped: Counter[str], visited: set[Path]) -> Iterator[Path]:
    for path in (folder / name for name in sorted(os.listdir(folder))):
        if path.name.startswith(".") or path.name in THUMBNAIL_FOLDERS:
            skipped["hidden ones"] += 1
        elif not path.is_dir():
            yield path
        elif any(marks <= set(os.listdir(path)) for marks in MARKS_OF_OUTPUT):
            skipped["benchmarks or masks"] += 1
        elif path.resolve() not in visited:  # a link may lead to it again
            visited.add(path.resolve())
            yield from _files_under(path, skipped, visited)


def _ids_of(paths: Sequence[Path]) -> list[str]:
    """`trip/a.JPG` is `trip__a`. Those that would share an id keep their extension, or get a hash.

    Ids that differ only in case would share a file on macOS and Windows.
    """
    ids = [_id_of(path.with_suffix("")) for path in paths]
    endings: list[Callable[[Path], str]] = [
        lambda path: path.suffix.removeprefix("."),
        lambda path: sha256(os.fsencode(path.as_posix()))[:8],
    ]
    for ending in endings:
        counts = Counter(image_id.casefold() for image_id in ids)
        ids = [
            f"{image_id}_{ending(path)}" if counts[image_id.casefold()] > 1 else image_id
            for image_id, path in zip(ids, paths, strict=True)
        ]
    return ids


def _id_of(path: Path) -> str:
    """It must also read back from a line of an id list."""
    name = composed("__".join(path.parts))
    plain = "".join(c if c == "." or is_plain_id(c) else "_" for c in name)
    plain = plain.encode()[-LONGEST_ID:].decode(errors="ignore").strip().lstrip(".") or "_"
    stem, suffix = split_image_name(plain)
    return stem + suffix.replace(".", "_")
