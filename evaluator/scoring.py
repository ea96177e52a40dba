"""Score a folder or archive of predictions."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from evaluator.choices import RESIZE_RULES
from evaluator.finishing import finish
from evaluator.metrics.confusion import confusion_matrix
from evaluator.metrics.counts import Counts
from evaluator.predictions.masks import MaskReader, PaletteNeededError, choose_palette
from evaluator.predictions.storage import locate, read_entry
from evaluator.predictions.submission import Files, find_submission
from evaluator.provenance import Provenance
from evaluator.results import Result, check_destination, check_not_narrower
from manifests.benchmark import Benchmark, check_content, open_benchmark
from manifests.conditions import CONDITIONS_BY_NAME
from manifests.imaging.palettes import load_palette
from manifests.manifest import LABELS
from manifests.support.errors import FileFault, InputError, Problems, check_choice
from manifests.support.hashes import pixels_hash
from manifests.support.parallel import in_blocks, run_tasks
from manifests.support.records import validated

BLOCK_SIZE = 64
FILES_WORTH_WORKERS = 5000  # fewer are scored before a worker would have started


def score(
    benchmark: str | Path | Benchmark,
    predictions: str | Path,
    *,
    name: str | None = None,
    out: str | Path | None = None,
    partial: bool = False,
    palette: str | Path | None = None,
    pattern: str | None = None,
    resize: str | None = None,
    jobs: int | None = None,
) -> Result:
    """Count a submission's pixels against the labels. The options are the command's flags."""
    opened, root, problems = open_benchmark(benchmark), Path(predictions), Problems()
    if out is not None:
        check_destination(Path(out))
    reader = mask_reader(opened, palette, resize)
    files, stamp = find_submission(root, opened, pattern, problems)
    name = name if name is not None else stamp.name or root.absolute().name.removesuffix(".zip")
    provenance = validated(
        Provenance, {"name": name, "declared": stamp, "resize": resize}, "--name"
    )
    if not partial:
        for missing in (condition for condition in CONDITIONS_BY_NAME if condition not in files):
            cause = "missing condition; a ranked result needs all 81, and --partial scores fewer"
            problems.add(FileFault(cause, missing))
    elif out is not None:
        check_not_narrower(Path(out), files)

    counts, _ = count_files(opened, files, reader, problems, jobs)
    problems.refuse(f"{root} cannot be scored")
    result = Result(opened.manifest.description, opened.manifest.digests, provenance, counts)
    return finish(result, out)


def mask_reader(benchmark: Benchmark, palette: str | Path | None, resize: str | None) -> MaskReader:
    if resize is not None:
        check_choice("resize rule", resize, RESIZE_RULES)
    classes = len(benchmark.classes)
    return MaskReader(classes, resize, None if palette is None else load_palette(palette, classes))


def count_files(
    benchmark: Benchmark,
    files: dict[str, Files],
    reader: MaskReader,
    problems: Problems,
    jobs: int | None,
) -> tuple[dict[str, Counts], MaskReader]:
    """Counts by condition, valid if no problem was added, and the reader with its palette."""
    try:
        return _count(benchmark, files, reader, problems, jobs), reader
    except PaletteNeededError:
        reader = replace(reader, palette=choose_palette(reader, _every_file(benchmark, files)))
        return _count(benchmark, files, reader, problems, jobs), reader


class _Block(NamedTuple):
    rows: slice
    ids: Sequence[str]
    files: list[Files]


def _count(
    benchmark: Benchmark,
    files: dict[str, Files],
    reader: MaskReader,
    problems: Problems,
    jobs: int | None,
) -> dict[str, Counts]:
    images, classes = len(benchmark.ids), reader.classes
    blocks = []
    for indices in in_blocks(range(images), BLOCK_SIZE):
        rows = slice(indices[0], indices[-1] + 1)
        parts = [Files(path, entries[rows]) for path, entries in files.values()]
        blocks.append(_Block(rows, benchmark.ids[rows], parts))
    if jobs is None and images * len(files) < FILES_WORTH_WORKERS:
        jobs = 1
    count = functools.partial(_count_block, benchmark, reader)
    outcomes = run_tasks(count, blocks, "Scoring", jobs=jobs, steps=lambda block: len(block.ids))

    confusion = np.zeros((len(files), classes, classes), np.int64)
    predicted, correct = np.zeros((2, len(files), images, classes), np.uint32)
    true, label_hashes, faults = np.zeros((images, classes), np.uint32), [], Problems()
    for block, (found, hashes, block_faults) in zip(blocks, outcomes, strict=True):
        for index, counts in enumerate(found):
            confusion[index] += counts.confusion
            true[block.rows], predicted[index, block.rows], correct[index, block.rows] = counts[1:]
        label_hashes += hashes
        faults.merge(block_faults)
    check_content(benchmark, LABELS, label_hashes)
    problems.merge(faults)
    return {n: Counts(confusion[i], true, predicted[i], correct[i]) for i, n in enumerate(files)}


def _count_block(
    benchmark: Benchmark, reader: MaskReader, block: _Block
) -> tuple[list[Counts], list[str], Problems]:
    """Each label is decoded once, for all conditions."""
    labels = [_label(benchmark, image_id) for image_id in block.ids]
    found, problems = [], Problems()
    for path, entries in block.files:
        matrices = np.zeros((len(labels), reader.classes, reader.classes), np.int64)
        for row, (label, entry) in enumerate(zip(labels, entries, strict=True)):
            if entry is not None:
                name = locate(path, entry)
                try:
                    ids = reader.ids(read_entry(path, entry), name, label)
                    matrices[row] = confusion_matrix(label, ids, reader.classes, name)
                except FileFault as fault:
                    problems.add(fault)
        found.append(Counts.of_matrices(matrices))
    return found, list(map(pixels_hash, labels)), problems


def _label(benchmark: Benchmark, image_id: str) -> np.ndarray:
    try:
        return benchmark.label(image_id)
    except FileFault as fault:
        raise InputError(
            f"The benchmark is damaged; building it again mends it. {fault}"
        ) from fault


def _every_file(
    benchmark: Benchmark, files: dict[str, Files]
) -> Iterator[tuple[bytes, str, np.ndarray]]:
    for row, image_id in enumerate(benchmark.ids):
        label = _label(benchmark, image_id)
        for path, entries in files.values():
            if entry := entries[row]:
                yield read_entry(path, entry), locate(path, entry), label
