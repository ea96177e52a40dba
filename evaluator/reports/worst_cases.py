"""Pictures of each model's worst cases, to embed in an HTML report."""

import base64
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from evaluator.inference.saved_predictions import masks_beside, read_mask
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

CASES = 3  # of each model
SIDE = 384
LEAST_SUBJECT = 0.05  # of an image's pixels; a smaller one is lost at once, and shows little


class Drop(NamedTuple):
    """One image whose score fell in one condition."""

    row: int
    is_small: bool
    condition: Condition
    clean_score: float
    score: float


class Case(NamedTuple):
    caption: str
    pictures: dict[str, str]  # data URLs, by their captions


class WorstCases(NamedTuple):
    cases: list[Case]
    legend: dict[str, str]  # each class's colour


def worst_cases(entry: Entry, benchmark: Benchmark, weakest: Sequence[str]) -> WorstCases:
    """Draw a model's largest drops under its `weakest` corruptions, from the masks beside it."""
    path = entry.path
    if path is None:
        raise InputError("pictures need the results' files, beside which their masks lie.")
    result = read_result(path)
    metric = entry.metric
    cases = []
    shown: set[int] = set()
    pairs = sorted(_pairs(result, metric), key=lambda p: (p.is_small, p.score - p.clean_score))
    for pair in _varied(pairs, weakest):
        image_id = benchmark.ids[pair.row]
        masks = _checked_masks(result, benchmark, masks_beside(path), pair)
        shown.update(index for mask in masks for index in overlays.classes_in(mask))
        images = [benchmark.image(image_id, name) for name in (CLEAN, pair.condition)]
        titles = "Photograph", "Clean mask", "Corrupted", "Corrupted mask"
        pictures = (url for both in zip(images, masks, strict=True) for url in _drawn(*both))
        what = f"{long_title(pair.condition.corruption)} at severity {pair.condition.severity}"
        scores = f"from {pair.clean_score:.0f} to {pair.score:.0f}"
        caption = f"{what}, on {image_id}. The {metric.in_a_sentence} of this image fell {scores}."
        cases.append(Case(caption, dict(zip(titles, pictures, strict=True))))
    legend = {result.classes[index]: overlays.colour_name(index) for index in sorted(shown)}
    return WorstCases(cases, legend)


def _pairs(result: Result, metric: Metric) -> Iterator[Drop]:
    """Those that score below their clean image."""
    if CLEAN.name not in result.counts:
        raise InputError(f"pictures need the clean images' masks, which {result.name} lacks.")
    clean = result.counts[CLEAN.name]
    clean_scores = clean.by_image(metric)
    subjects = clean.true[:, int(result.description.dataset.background) :].sum(1)
    is_large = subjects >= LEAST_SUBJECT * np.maximum(clean.true.sum(1), 1)
    for condition in (c for c in conditions_among(result.counts) if c != CLEAN):
        scores = result.counts[condition.name].by_image(metric)
        for row, score in zip(result.rows(condition.name).tolist(), scores, strict=True):
            if score < clean_scores[row]:
                yield Drop(row, not is_large[row], condition, clean_scores[row], score)


def _varied(pairs: list[Drop], weakest: Sequence[str]) -> Iterator[Drop]:
    """Yield the first drop under each of the weakest corruptions, on other images if possible."""
    places = {name: place for place, name in enumerate(weakest)}
    chosen: list[Drop] = []

    def priority(pair: Drop) -> tuple[int, ...]:
        corruption = pair.condition.corruption
        repeats = sum(corruption == other.condition.corruption for other in chosen)
        is_shown = any(pair.row == other.row for other in chosen)
        return repeats, places.get(corruption, len(places)), pair.is_small, is_shown

    while pairs and len(chosen) < CASES:
        first = min(pairs, key=priority)
        pairs.remove(first)
        chosen.append(first)
        yield first


def _checked_masks(
    result: Result, benchmark: Benchmark, folder: Path, pair: Drop
) -> list[np.ndarray]:
    """The clean and the corrupted one. They must give the result's counts."""
    image_id = benchmark.ids[pair.row]
    names = CLEAN.name, pair.condition.name
    files = [folder / name / f"{image_id}.png" for name in names]
    advice = (
        f"Pictures need its masks beside it: copy them, or run with --save-predictions {folder}."
    )
    if missing := [file for file in files if not file.is_file()]:
        raise InputError(f"{missing[0]} does not exist. {advice}")
    masks = [read_mask(file) for file in files]
    truth = benchmark.label(image_id) if benchmark.dataset.has_labels else masks[0]
    for name, file, mask in zip(names, files, masks, strict=True):
        counted = result.counts[name].predicted[np.searchsorted(result.rows(name), pair.row)]
        is_same = mask.shape == truth.shape and np.array_equal(
            np.bincount(mask[truth != IGNORE], minlength=len(counted)), counted
        )
        if not is_same:
            raise InputError(f"{file} is not the mask that was scored. Remove its folder. {advice}")
    return [np.where(mask < len(result.classes), mask, 0) for mask in masks]


def _drawn(image: np.ndarray, mask: np.ndarray) -> Iterator[str]:
    """The image, and its mask over it."""
    picture = shrunk_image(Image.fromarray(image), SIDE)
    tinted = overlays.overlay(picture, resized_ids(mask, (picture.height, picture.width)))
    for drawn in (picture, tinted):
        yield f"data:image/jpeg;base64,{base64.b64encode(overlays.as_jpeg(drawn)).decode()}"
