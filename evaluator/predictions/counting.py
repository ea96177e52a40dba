"""Count a submission's files against a benchmark's labels, on all cores."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from evaluator.choices import RESIZE_RULES
from evaluator.metrics.confusion import confusion_matrix
from evaluator.metrics.counts import Counts
from evaluator.predictions.masks import MaskReader
from evaluator.predictions.storage import close_archives, locate, read_entry
from evaluator.predictions.submission import Files
from manifests.benchmark import Benchmark, checked_digest
from manifests.imaging.class_maps import Evidence, Reading, settle
from manifests.imaging.images import IGNORE
from manifests.imaging.palettes import Palette, load_palette
from manifests.manifest import LABELS
from manifests.support.errors import FileFault, InputError, Problems, check_choice
from manifests.support.hashes import pixels_hash
from manifests.support.parallel import in_blocks, run_tasks

BLOCK_SIZE = 64
FILES_WORTH_WORKERS = 5000  # fewer are scored before a worker would have started


class MaskOptions(NamedTuple):
    """What the user says of the masks."""

    palette: str | Path | None = None
    resize: str | None = None
    stored_values: bool = False


class _Pass(NamedTuple):
    """One reading of some images in each condition."""

    counts: dict[str, Counts]
    evidence: dict[str, Evidence]
    problems: dict[str, Problems]
    label_hashes: list[str]


def count_files(
    benchmark: Benchmark,
    files: dict[str, Files],
    options: MaskOptions,
    problems: Problems,
    jobs: int | None,
) -> tuple[dict[str, Counts], dict[str, MaskReader]]:
    """By condition: the counts, valid if no problem was added, and the reader that gave them.

    Files are first read as holding their class ids. They are read again only where all of them
    together show that they mean their colours.
    """
    reader = _first_reader(benchmark, options)
    palette = load_palette(options.palette, None if options.stored_values else reader.classes)
    readers = dict.fromkeys(files, reader)
    found = _count(benchmark, files, readers, jobs)
    readings = _settle(found.evidence, reader.reading.valid, palette)
    if again := {name: files[name] for name in files if readings[name] != reader.reading}:
        readers |= {name: replace(reader, reading=readings[name]) for name in again}
        second = _count(benchmark, again, readers, jobs)
        found.counts.update(second.counts)
        found.problems.update(second.problems)
    for faults in found.problems.values():
        problems.merge(faults)
    close_archives()
    return found.counts, readers


def _first_reader(benchmark: Benchmark, options: MaskOptions) -> MaskReader:
    if options.resize is not None:
        check_choice("resize rule", options.resize, RESIZE_RULES)
    classes = len(benchmark.classes)
    table = benchmark.dataset.class_of_stored if options.stored_values else None
    valid = [v for v, index in table.items() if index != IGNORE] if table else range(classes)
    return MaskReader(classes, Reading(frozenset(valid)), options.resize, table)


def _settle(
    evidence: dict[str, Evidence], valid: frozenset[int], palette: Palette | str | None
) -> dict[str, Reading]:
    """One reading for the whole submission or, if none fits, one for each condition."""
    whole = Evidence()
    for part in evidence.values():
        whole.merge(part)
    try:
        return dict.fromkeys(evidence, settle(whole, valid, palette))
    except InputError:
        return {name: settle(part, valid, palette) for name, part in evidence.items()}


class _Block(NamedTuple):
    rows: slice
    ids: Sequence[str]
    files: dict[str, Files]


def _count(
    benchmark: Benchmark, files: dict[str, Files], readers: dict[str, MaskReader], jobs: int | None
) -> _Pass:
    images, classes = len(benchmark.ids), len(benchmark.classes)
    blocks = []
    for indices in in_blocks(range(images), BLOCK_SIZE):
        rows = slice(indices[0], indices[-1] + 1)
        parts = {name: Files(path, entries[rows]) for name, (path, entries) in files.items()}
        blocks.append(_Block(rows, benchmark.ids[rows], parts))
    if jobs is None and images * len(files) < FILES_WORTH_WORKERS:
        jobs = 1
    count = functools.partial(_count_block, benchmark, readers)
    outcomes = run_tasks(count, blocks, "Scoring", jobs=jobs, steps=lambda block: len(block.ids))

    true = np.zeros((images, classes), np.uint32)
    whole = _Pass(
        {}, {name: Evidence() for name in files}, {name: Problems() for name in files}, []
    )
    for name in files:
        confusion = np.zeros((classes, classes), np.int64)
        whole.counts[name] = Counts(confusion, true, np.zeros_like(true), np.zeros_like(true))
    for block, part in zip(blocks, outcomes, strict=True):
        for name, counts in whole.counts.items():
            counts.confusion[:] += part.counts[name].confusion
            for ours, theirs in zip(counts[1:], part.counts[name][1:], strict=True):
                ours[block.rows] = theirs
            whole.evidence[name].merge(part.evidence[name])
            whole.problems[name].merge(part.problems[name])
        whole.label_hashes.extend(part.label_hashes)
    checked_digest(benchmark, LABELS, whole.label_hashes)
    return whole


def _count_block(benchmark: Benchmark, readers: dict[str, MaskReader], block: _Block) -> _Pass:
    """Each label is decoded once, for all conditions."""
    labels, classes = [_label(benchmark, i) for i in block.ids], len(benchmark.classes)
    found = _Pass({}, {}, {}, list(map(pixels_hash, labels)))
    for condition, (path, entries) in block.files.items():
        evidence = found.evidence[condition] = Evidence()
        problems = found.problems[condition] = Problems()
        matrices = np.zeros((len(labels), classes, classes), np.int64)
        for row, (label, entry) in enumerate(zip(labels, entries, strict=True)):
            if entry is not None:
                name = locate(path, entry)
                try:
                    ids = readers[condition].ids(read_entry(path, entry), name, label, evidence)
                    matrices[row] = confusion_matrix(label, ids, classes, name)
                except FileFault as fault:
                    problems.add(fault)
        found.counts[condition] = Counts.of_matrices(matrices)
    return found


def _label(benchmark: Benchmark, image_id: str) -> np.ndarray:
    try:
        return benchmark.label(image_id)
    except FileFault as fault:
        raise InputError(
            f"The benchmark is damaged; building it again mends it. {fault}"
        ) from fault
