"""A panel of images, their truth and each model's predictions."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from evaluator.measures.measure import Arrays
from evaluator.metrics.counts import Counts
from evaluator.metrics.segmentation import Metric
from evaluator.predictions.counting import MaskOptions, count_files
from evaluator.predictions.masks import MaskReader
from evaluator.predictions.storage import locate, read_entry
from evaluator.predictions.submission import Files, find_submission
from evaluator.sampling import WHOLE, checked_sample
from manifests.benchmark import Benchmark, open_benchmark, require_labels
from manifests.conditions import CLEAN, extras_among, listed_corruptions, select_conditions
from manifests.imaging.palettes import COLOURS
from manifests.imaging.sheets import Tile, check_sheet_name, drawn_sheet, encoded_sheet, save_sheet
from manifests.support.errors import InputError, Problems, first_few

TILE_SIDE = 260
MAX_ROWS = 100
FEW_CLASSES = 8  # VOC's first colours are far apart, and LIP's are mostly red
DEFAULT_CORRUPTION = "gaussian_noise"
DEFAULT_SEVERITY = 3
IGNORED_COLOUR = (224, 224, 192)


class _Model(NamedTuple):
    name: str
    files: dict[str, Files]
    readers: dict[str, MaskReader]
    arrays: dict[str, Arrays]

    def image_miou(self, condition: str) -> np.ndarray:
        """NaN for an image that a sample leaves out."""
        is_read = self.is_read(condition)
        scores = np.full(len(is_read), np.nan)
        scores[is_read] = Counts.among(self.arrays[condition]).by_image(Metric())
        return scores

    def is_read(self, condition: str) -> np.ndarray:
        return np.array([entry is not None for entry in self.files[condition].entries])


class Gallery(NamedTuple):
    """A panel of images, their truth and some models' predictions. A notebook shows its picture.

    Attributes:
        picture: The panel, as a Pillow image.
        cases: The image id and the condition of each row.
    """

    picture: Image.Image
    cases: list[tuple[str, str]]

    def _repr_png_(self) -> bytes:
        return encoded_sheet(self.picture, ".png")


def gallery(
    benchmark: str | Path | Benchmark,
    predictions: str | Path | Iterable[str | Path],
    *,
    out: str | Path | None = None,
    images: str | Sequence[str] | None = None,
    corruptions: str | Iterable[str] | None = None,
    severities: int | Iterable[int] | None = None,
    worst: int | None = None,
    sample: int | None = None,
    palette: str | None = None,
    pattern: str | None = None,
    resize: str | None = None,
    stored_values: bool = False,
) -> Gallery:
    """Draw a row for each image and condition: the image, its truth, and each model's prediction.

    Args:
        benchmark: A labelled benchmark, or its folder.
        predictions: One or more folders or zips of masks, as `score` takes them.
        out: A PNG or PDF file to write the panel to.
        images: The ids of the images. By default, one image with a large subject.
        corruptions: Show these. By default, one corruption at each severity.
        severities: Show only these.
        worst: Show so many images on which the first model does worst, each in its worst condition.
        sample: The K of sampled masks. An image is then shown only in the conditions that it has.
        palette: As for `score`.
        pattern: As for `score`.
        resize: As for `score`.
        stored_values: As for `score`.

    Returns:
        The panel's `picture`, and the `cases` in its rows.

    Example:
        >>> evaluator.gallery("LIP-C", "masks", worst=3, out="failures.png")
    """
    if out is not None:
        check_sheet_name(Path(out))
    paths = list(map(Path, [predictions] if isinstance(predictions, str | Path) else predictions))
    if not paths:
        raise InputError("A gallery needs at least one folder of predictions.")
    if worst is not None and worst < 1:
        raise InputError(f"worst is a number of images from 1, not {worst}.")
    images = [images] if isinstance(images, str) else images
    sample = None if sample is None else checked_sample(sample)
    opened = open_benchmark(benchmark)
    require_labels(opened, "A gallery")
    if unknown := [image_id for image_id in images or () if image_id not in opened.ids]:
        raise InputError(f"{opened.path} has no image with the id {first_few(unknown)}.")
    problems = Problems()
    submissions = [
        find_submission(
            path, opened, pattern, problems, stored_values=stored_values, sample=sample or WHOLE
        )
        for path in paths
    ]
    shared = [c.name for c in opened.conditions if all(c.name in s.files for s in submissions)]
    names = _conditions(shared, corruptions, severities, every=bool(worst or sample))

    options = MaskOptions(palette, resize, stored_values)
    models = []
    for path, (files, info) in zip(paths, submissions, strict=True):
        chosen = {name: files[name] for name in names}
        arrays, readers = count_files(opened, chosen, options, problems, None)
        models.append(_Model(info.name or path.absolute().name, chosen, readers, arrays))
    problems.refuse("The predictions cannot be drawn")

    if worst is None:
        cases = _cases(opened, models[0], images)
    else:
        cases = _worst_cases(opened, models[0], images or opened.ids)[:worst]
    if len(cases) > MAX_ROWS:
        raise InputError(f"That is {len(cases)} rows, and a panel has at most {MAX_ROWS}.")
    picture = _drawn(opened, models, cases)
    if out is not None:
        save_sheet(picture, Path(out))
    return Gallery(picture, cases)


def _cases(benchmark: Benchmark, model: _Model, ids: Sequence[str] | None) -> list[tuple[str, str]]:
    """Each of those images in the conditions that it has. By default, one that has the most."""
    names = list(model.files)
    has = np.array([model.is_read(name) for name in names])
    true = model.arrays[names[0]]["true"]
    ids = ids or [_clearest_image(benchmark, true, has.sum(0) == has.sum(0).max())]
    cases = [
        (i, n)
        for i in ids
        for n, row in zip(names, has, strict=True)
        if row[benchmark.ids.index(i)]
    ]
    if len(cases) == len(ids) and len(names) > 1:
        raise InputError("The sample has none of those images in any of those corruptions.")
    return cases


def _clearest_image(benchmark: Benchmark, true: np.ndarray, is_eligible: np.ndarray) -> str:
    """Of the larger half of the images, one whose subject is large and has many parts."""
    pixels = true.sum(1)
    subject = true[:, int(benchmark.dataset.background) :]
    merit = subject.sum(1) / np.maximum(pixels, 1) * np.count_nonzero(subject, axis=1)
    merit = np.where(is_eligible, merit * (pixels >= np.median(pixels)), -1)
    return benchmark.ids[int(np.argmax(merit))]


def _drawn(benchmark: Benchmark, models: list[_Model], cases: list[tuple[str, str]]) -> Image.Image:
    classes = len(benchmark.classes)
    suits_lip = FEW_CLASSES < classes <= len(COLOURS["lip"])
    colours = np.full((256, 3), IGNORED_COLOUR, np.uint8)
    colours[:classes] = COLOURS["lip" if suits_lip else "voc"][:classes]
    rows = [_row(benchmark, models, colours, *case) for case in cases]
    legend = [*zip(benchmark.classes, map(tuple, colours.tolist()), strict=False)]
    return drawn_sheet(rows, side=TILE_SIDE, legend=[*legend, ("(ignored)", IGNORED_COLOUR)])


def _conditions(
    shared: list[str],
    corruptions: str | Iterable[str] | None,
    severities: int | Iterable[int] | None,
    *,
    every: bool,
) -> list[str]:
    """By default: one corruption across its severities, or several at one severity."""
    corruptions = None if corruptions is None else listed_corruptions(corruptions)
    if not every and severities is None:
        if corruptions is None:
            built = [name.rpartition("_")[0] or name for name in shared]
            corruptions = [DEFAULT_CORRUPTION] if DEFAULT_CORRUPTION in built else built[:2]
        elif len(corruptions) > 1:
            severities = [DEFAULT_SEVERITY]
    asked = [c.name for c in select_conditions(corruptions, severities, extras_among(shared))]
    names = [name for name in asked if name in shared]
    if not names or (names == [CLEAN.name] != asked and not every):
        raise InputError(
            "The benchmark's images and all the predictions share none of those conditions. "
            f"They share: {first_few(shared) or 'none'}."
        )
    return names


def _worst_cases(benchmark: Benchmark, model: _Model, ids: Sequence[str]) -> list[tuple[str, str]]:
    names = list(model.arrays)
    wanted = set(ids)
    scores = np.nan_to_num([model.image_miou(name) for name in names], nan=np.inf)
    order = np.argsort(scores.min(0), kind="stable")
    cases = ((benchmark.ids[row], names[scores[:, row].argmin()]) for row in order)
    return [case for case in cases if case[0] in wanted]


def _row(
    benchmark: Benchmark, models: list[_Model], colours: np.ndarray, image_id: str, condition: str
) -> list[Tile]:
    row = benchmark.ids.index(image_id)
    label = benchmark.label(image_id)
    tiles = [
        (condition, benchmark.image(image_id, condition)),
        (f"Truth: {image_id}", colours[label]),
    ]
    for model in models:
        path, entries = model.files[condition]
        entry = entries[row]
        assert entry is not None, "a missing prediction was refused before"
        ids = model.readers[condition].ids(read_entry(path, entry), locate(path, entry), label)
        caption = f"{model.name}: {model.image_miou(condition)[row]:.1f}"
        tiles.append((caption, colours.take(ids, axis=0, mode="clip")))
    return tiles
