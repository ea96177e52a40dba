"""Drawing a panel of images with their ground truth and each model's predicted masks."""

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
from evaluator.sampling import FULL_SAMPLE, checked_sample
from manifests.benchmark import Benchmark, open_benchmark, require_labels
from manifests.conditions import CLEAN, extras_among, listed_corruptions, select_conditions
from manifests.imaging.palettes import COLOURS
from manifests.imaging.sheets import Tile, check_sheet_name, draw_sheet, encode_sheet, save_sheet
from manifests.support.errors import InputError, Problems, first_few

TILE_SIDE = 260
MAX_ROWS = 100
# Up to this many classes use VOC's palette. Its first colours are distinct, and LIP's mostly red.
FEW_CLASSES = 8
DEFAULT_CORRUPTION = "gaussian_noise"
DEFAULT_SEVERITY = 3
IGNORED_COLOUR = (224, 224, 192)


class _Model(NamedTuple):
    name: str
    files: dict[str, Files]
    readers: dict[str, MaskReader]
    arrays: dict[str, Arrays]

    def image_miou(self, condition: str) -> np.ndarray:
        """Return each image's mIoU in a condition, with NaN for images outside the sample."""
        is_read = self.is_read(condition)
        scores = np.full(len(is_read), np.nan)
        scores[is_read] = Counts.among(self.arrays[condition]).by_image(Metric())
        return scores

    def is_read(self, condition: str) -> np.ndarray:
        """Return a boolean array that says which images have a predicted mask in a condition."""
        return np.array([entry is not None for entry in self.files[condition].entries])


class Gallery(NamedTuple):
    """A panel of images, their ground truth and models' predictions. A notebook displays it inline.

    Attributes:
        picture: The panel, as a Pillow image.
        cases: The image id and the condition of each row.
    """

    picture: Image.Image
    cases: list[tuple[str, str]]

    def _repr_png_(self) -> bytes:
        return encode_sheet(self.picture, ".png")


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
    """Draw a panel that shows images next to their ground truth and each model's prediction.

    The panel has a row for each image and condition.

    Args:
        benchmark: A labelled benchmark, or its folder.
        predictions: One or more folders or zip files of predicted masks, one for each model, laid
            out as for `score`.
        out: A PNG or PDF file to write the panel to.
        images: The ids of the images to show. By default, one image with a large subject is chosen.
        corruptions: The corruptions to show. By default, one corruption is shown at each severity.
        severities: The severities to show.
        worst: Show this number of images on which the first model scores lowest, each in its worst
            condition.
        sample: The sample size K, if the masks were predicted for a sample. An image is then shown
            only in the conditions for which it has a mask.
        palette: How to read colour masks, as for `score`.
        pattern: The pattern of the masks' file names, as for `score`.
        resize: The resize to undo on masks of another size, as for `score`.
        stored_values: Whether the masks hold the values of the dataset's original label files
            instead of class ids, as for `score`.

    Returns:
        A `Gallery`, with the panel as `picture` and each row's image id and condition in `cases`.

    Raises:
        InputError: The benchmark has no labels, the masks cannot be read, or the selection is empty
            or has too many rows.

    Examples:
        >>> evaluator.gallery("LIP-C", "masks", worst=3, out="failures.png")
    """
    if out is not None:
        check_sheet_name(Path(out))
    paths = list(map(Path, [predictions] if isinstance(predictions, str | Path) else predictions))
    if not paths:
        raise InputError("A gallery needs at least one folder of predictions.")
    if worst is not None and worst < 1:
        raise InputError(f"worst must be a number of images, 1 or more, not {worst}.")
    images = [images] if isinstance(images, str) else images
    sample = None if sample is None else checked_sample(sample)
    opened = open_benchmark(benchmark)
    require_labels(opened, "A gallery")
    if unknown := [image_id for image_id in images or () if image_id not in opened.ids]:
        raise InputError(f"{opened.path} has no image with the id {first_few(unknown)}.")
    problems = Problems()
    submissions = [
        find_submission(
            path,
            opened,
            pattern,
            problems,
            stored_values=stored_values,
            sample=sample or FULL_SAMPLE,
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
        raise InputError(
            f"The gallery would have {len(cases)} rows, but can have at most {MAX_ROWS}. Choose "
            "fewer images, corruptions or severities."
        )
    picture = _drawn(opened, models, cases)
    if out is not None:
        save_sheet(picture, Path(out))
    return Gallery(picture, cases)


def _cases(benchmark: Benchmark, model: _Model, ids: Sequence[str] | None) -> list[tuple[str, str]]:
    """Return an (image id, condition) pair for each mask that the model has of these images.

    Without `ids`, one image is chosen from those that have masks in the most conditions.
    """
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
    if names != [CLEAN.name] and all(name == CLEAN.name for _, name in cases):
        raise InputError(
            "The sample includes none of the chosen images under any of the chosen corruptions. "
            "Choose other images or corruptions."
        )
    return cases


def _clearest_image(benchmark: Benchmark, true: np.ndarray, is_eligible: np.ndarray) -> str:
    """Return the id of a good example image: fairly large, with a big subject of many parts."""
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
    return draw_sheet(rows, side=TILE_SIDE, legend=[*legend, ("(ignored)", IGNORED_COLOUR)])


def _conditions(
    shared: list[str],
    corruptions: str | Iterable[str] | None,
    severities: int | Iterable[int] | None,
    *,
    every: bool,
) -> list[str]:
    """Return the names of the conditions to draw, from the `shared` ones that all models have.

    By default, one corruption is shown at all its severities, and several are shown at one
    severity. `every` turns those defaults off.
    """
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
            "None of the chosen conditions is in both the benchmark and every set of predictions. "
            f"The conditions that they share are: {first_few(shared) or 'none'}."
        )
    return names


def _worst_cases(benchmark: Benchmark, model: _Model, ids: Sequence[str]) -> list[tuple[str, str]]:
    """Return each image's id with its lowest-scoring condition, sorted from the lowest score up."""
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
