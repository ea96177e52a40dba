"""Pictures of the images on which corruption hurts each model most, for the HTML report."""

import base64
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from evaluator.inference.saved_predictions import masks_folder_of, read_mask
from evaluator.metrics.segmentation import Metric
from evaluator.reports.entry import Entry
from evaluator.reports.titles import long_title
from evaluator.results.result import Result, read_result
from manifests.benchmark import Benchmark
from manifests.conditions import CLEAN, Condition, conditions_among
from manifests.imaging import overlays
from manifests.imaging.images import IGNORE
from manifests.imaging.shrinking import resized_ids, shrunk_image
from manifests.support.errors import InputError

CASES = 3  # the number of cases shown for each model
SIDE = 384
# Subjects that cover less than this fraction of the image are picked last. A model loses them
# easily, and their pictures show little.
LEAST_SUBJECT = 0.05


class Drop(NamedTuple):
    """An image that scores lower in one corrupted condition than it does clean."""

    row: int
    is_small: bool
    condition: Condition
    clean_score: float
    score: float


class Case(NamedTuple):
    """The caption and pictures of one worst case: an image and its mask, clean and corrupted."""

    caption: str
    pictures: dict[str, str]  # data URLs, by their captions


class WorstCases(NamedTuple):
    """One model's worst cases, with a legend of the class colours that they use."""

    cases: list[Case]
    legend: dict[str, str]  # each class's colour


def worst_cases(entry: Entry, benchmark: Benchmark, weakest: Sequence[str]) -> WorstCases:
    """Draw the images on which a model's score drops most under its `weakest` corruptions.

    The predicted masks are read from the folder next to the model's result file.
    """
    path = entry.path
    if path is None:
        raise InputError(
            "Pictures need results that are given as files, because the predicted masks are read "
            "from a folder next to each file. Pass the paths of the result files."
        )
    result = read_result(path)
    metric = entry.metric
    cases = []
    shown: set[int] = set()
    drops = sorted(_drops(result, metric), key=lambda p: (p.is_small, p.score - p.clean_score))
    for drop in _varied(drops, weakest):
        image_id = benchmark.ids[drop.row]
        masks = _checked_masks(result, benchmark, masks_folder_of(path), drop)
        shown.update(index for mask in masks for index in overlays.classes_in(mask))
        images = [benchmark.image(image_id, name) for name in (CLEAN, drop.condition)]
        titles = "Photograph", "Clean mask", "Corrupted", "Corrupted mask"
        pictures = (url for both in zip(images, masks, strict=True) for url in _drawn(*both))
        what = f"{long_title(drop.condition.corruption)} at severity {drop.condition.severity}"
        scores = f"from {drop.clean_score:.0f} to {drop.score:.0f}"
        caption = f"{what}, on {image_id}. The {metric.in_a_sentence} of this image fell {scores}."
        cases.append(Case(caption, dict(zip(titles, pictures, strict=True))))
    legend = {result.classes[index]: overlays.colour_hex(index) for index in sorted(shown)}
    return WorstCases(cases, legend)


def _drops(result: Result, metric: Metric) -> Iterator[Drop]:
    """Yield every (image, condition) whose score is below the same image's clean score."""
    if CLEAN.name not in result.counts:
        raise InputError(
            f"Pictures need the masks of the clean images, but {result.name} was not run on them."
        )
    clean = result.counts[CLEAN.name]
    clean_scores = clean.by_image(metric)
    subjects = clean.true[:, int(result.description.dataset.background) :].sum(1)
    is_large = subjects >= LEAST_SUBJECT * np.maximum(clean.true.sum(1), 1)
    for condition in (c for c in conditions_among(result.counts) if c != CLEAN):
        scores = result.counts[condition.name].by_image(metric)
        for row, score in zip(result.rows(condition.name).tolist(), scores, strict=True):
            if score < clean_scores[row]:
                yield Drop(row, not is_large[row], condition, clean_scores[row], score)


def _varied(drops: list[Drop], weakest: Sequence[str]) -> Iterator[Drop]:
    """Yield the largest drop under each of the weakest corruptions, avoiding repeated images."""
    places = {name: place for place, name in enumerate(weakest)}
    chosen: list[Drop] = []

    def priority(drop: Drop) -> tuple[int, ...]:
        corruption = drop.condition.corruption
        repeats = sum(corruption == other.condition.corruption for other in chosen)
        is_shown = any(drop.row == other.row for other in chosen)
        return repeats, places.get(corruption, len(places)), drop.is_small, is_shown

    while drops and len(chosen) < CASES:
        first = min(drops, key=priority)
        drops.remove(first)
        chosen.append(first)
        yield first


def _checked_masks(
    result: Result, benchmark: Benchmark, folder: Path, drop: Drop
) -> list[np.ndarray]:
    """Read an image's clean and corrupted masks, and verify them against the result's counts."""
    image_id = benchmark.ids[drop.row]
    names = CLEAN.name, drop.condition.name
    files = [folder / name / f"{image_id}.png" for name in names]
    advice = (
        "Pictures need the predicted masks next to the result file. Copy them there, or run the "
        f"model with --save-predictions {folder}."
    )
    if missing := [file for file in files if not file.is_file()]:
        raise InputError(f"{missing[0]} does not exist. {advice}")
    masks = [read_mask(file) for file in files]
    truth = benchmark.label(image_id) if benchmark.dataset.has_labels else masks[0]
    for name, file, mask in zip(names, files, masks, strict=True):
        counted = result.counts[name].predicted[np.searchsorted(result.rows(name), drop.row)]
        is_same = mask.shape == truth.shape and np.array_equal(
            np.bincount(mask[truth != IGNORE], minlength=len(counted)), counted
        )
        if not is_same:
            raise InputError(f"{file} is not the mask that was scored. Remove its folder. {advice}")
    return [np.where(mask < len(result.classes), mask, 0) for mask in masks]


def _drawn(image: np.ndarray, mask: np.ndarray) -> Iterator[str]:
    """Yield two JPEG data URLs: the shrunken image, and that image with its mask overlaid."""
    picture = shrunk_image(Image.fromarray(image), SIDE)
    tinted = overlays.overlay(picture, resized_ids(mask, (picture.height, picture.width)))
    for drawn in (picture, tinted):
        yield f"data:image/jpeg;base64,{base64.b64encode(overlays.as_jpeg(drawn)).decode()}"
