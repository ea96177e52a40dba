"""Find unlabelled photographs in ordinary folders, such as a phone's export or a shared drive."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from manifests.imaging.images import IGNORE, JPEG_START
from manifests.imaging.viewing import opened_photograph
from manifests.sources.datasets import Dataset, Layout
from manifests.sources.id_lists import IMAGE_SUFFIXES, composed, is_plain_id, split_image_name
from manifests.sources.splits import Example
from manifests.support.console import note
from manifests.support.errors import InputError, first_few
from manifests.support.hashes import sha256

# The classes are placeholders: on unlabelled photographs, each model uses its own.
PHOTOS = Dataset(
    name="photos",
    title="Photos",
    classes=("Background", "Foreground"),
    benchmark=Layout(images=(".",), labels=()),
)
DEFAULT_MAX_SIDE = 512
PHOTO_SUFFIXES = (*IMAGE_SUFFIXES, ".heic", ".heif", ".avif")
RUN_KEY_FILE = ".run-key"
# A folder that contains every name in one of these sets is this package's own output: predicted
# masks, a benchmark, or an unfinished benchmark.
OUTPUT_MARKERS = ({RUN_KEY_FILE}, {"manifest.json", "checksums"}, {".work"})
THUMBNAIL_FOLDERS = ("@eaDir", "__MACOSX")  # made by Synology and by macOS zip archives
# Where Windows, Synology and QNAP keep deleted files and snapshots. Others use hidden folders.
RECYCLE_BINS = (
    "$recycle.bin",
    "recycler",
    "#recycle",
    "@recycle",
    "#snapshot",
    "@recently-snapshot",
)
MOST_CLASSES_IN_A_MAP = 64
LARGEST_SMALL_ID = 20  # as in LIP and VOC; a photograph with no brighter pixel shows nothing
MAP_BACKGROUNDS = {(0, 0, 0), (255, 255, 255), (68, 1, 84)}  # the last is 0 in Matplotlib's viridis
FLAT_FRACTION = 0.8  # in a label map, at least this fraction of pixels equal their left neighbour
LONGEST_ID = 200  # in bytes, so that an id fits in a file name


def find_photographs(source: Path) -> list[Example]:
    """Return the photographs at `source`, a single file or a folder tree, sorted by image id.

    A note tells the user what was skipped, such as hidden files and files of other types.
    """
    if source.is_file():
        return [Example(_ids_of([Path(source.name)])[0], source, None)]
    if not source.is_dir():
        raise InputError(f"{source} does not exist.")
    skipped: Counter[str] = Counter()
    paths = []
    for path in _files_under(source, os.listdir(source), skipped, {source.resolve()}):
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
    return sorted(Example(image_id, path, None) for image_id, path in zip(ids, paths, strict=True))


def _files_under(
    folder: Path, names: list[str], skipped: Counter[str], visited: set[Path]
) -> Iterator[Path]:
    """Yield the files among a folder's `names` and in its subfolders, and count what is skipped."""
    for path in (folder / name for name in sorted(names)):
        if path.name.startswith(".") or path.name in THUMBNAIL_FOLDERS:
            skipped["hidden ones"] += 1
        elif not os.path.isdir(path):
            yield path
        elif path.name.casefold() in RECYCLE_BINS:
            skipped["recycle bins"] += 1
        elif not os.access(path, os.R_OK | os.X_OK) or (inside := _listing(path)) is None:
            skipped["folders that cannot be read"] += 1
        elif any(marks <= set(inside) for marks in OUTPUT_MARKERS):
            skipped["benchmarks or masks"] += 1
        elif path.resolve() not in visited:  # a symbolic link may lead to a folder twice
            visited.add(path.resolve())
            yield from _files_under(path, inside, skipped, visited)


def _listing(folder: Path) -> list[str] | None:
    try:
        return os.listdir(folder)
    except OSError:
        return None


def is_label_map(data: bytes, name: object) -> bool:
    """Guess whether an image file is a label map or a predicted mask instead of a photograph.

    A label map has few colours. Either its values are small class ids, or it consists of flat
    regions and is greyscale, has a palette, or has a typical background colour.
    """
    if data.startswith(JPEG_START):
        return False
    with opened_photograph(data, name) as image:
        if image.format in ("AVIF", "HEIF"):
            return False
        is_indexed = image.mode == "P"
        image.info.pop("transparency", None)
        if image.mode.startswith("I"):  # converting 16 bits would clip them
            pixels = np.asarray(image)[..., None]
            colours = np.unique(pixels)[:, None]
        elif counts := (picture := image.convert("RGB")).getcolors(MOST_CLASSES_IN_A_MAP):
            pixels = np.asarray(picture)
            colours = np.array([colour for _, colour in counts])
        else:
            return False
    is_grey = bool((colours == colours[:, :1]).all())
    if is_grey and colours[colours != IGNORE].max(initial=0) <= LARGEST_SMALL_ID:
        return True
    if len(colours) > MOST_CLASSES_IN_A_MAP or pixels.shape[1] == 1:
        return False
    is_flat = (pixels[:, 1:] == pixels[:, :-1]).all(2).mean() >= FLAT_FRACTION
    has_background = not MAP_BACKGROUNDS.isdisjoint(map(tuple, colours.tolist()))
    return bool(is_flat and (is_grey or is_indexed or has_background))


def _ids_of(paths: Sequence[Path]) -> list[str]:
    """Return a unique image id for each relative path: `trip/a.JPG` becomes `trip__a`.

    Colliding ids get their file extension appended, and then a hash if they still collide. Ids that
    differ only in case count as colliding, because they would name the same file on macOS and
    Windows.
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
    """Turn a path into an id that is a safe file name and reads back unchanged from an id list."""
    name = composed("__".join(path.parts))
    plain = "".join(c if c == "." or is_plain_id(c) else "_" for c in name)
    plain = plain.encode()[-LONGEST_ID:].decode(errors="ignore").strip().lstrip(".") or "_"
    stem, suffix = split_image_name(plain)
    return stem + suffix.replace(".", "_")
