"""Count the pixels of a submission's mask files against a benchmark's labels, in parallel."""

import functools
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import joblib
import numpy as np

from evaluator.accumulator import Accumulator
from evaluator.choices import RESIZE_RULES
from evaluator.measures import chosen_measures
from evaluator.measures.measure import Arrays, Measure, Pair, count_pair
from evaluator.plan import Plan
from evaluator.predictions.masks import MaskReader
from evaluator.predictions.storage import Zipped, close_archives, locate, read_entry
from evaluator.predictions.submission import Files
from manifests.benchmark import Benchmark, checked_digest
from manifests.imaging.class_maps import Evidence, Reading, choose_reading
from manifests.imaging.images import IGNORE
from manifests.imaging.palettes import Palette, load_palette
from manifests.manifest import LABELS
from manifests.support.errors import FileError, InputError, Problems, check_choice
from manifests.support.hashes import pixels_hash
from manifests.support.parallel import run_tasks

BLOCK_SIZE = 64
FILES_WORTH_WORKERS = 5000  # fewer files are scored in less time than a worker takes to start
# A limit on all workers together. Each keeps its own list of zipped files, at about 500 bytes each.
ZIPPED_FILES_IN_MEMORY = 8_000_000


class MaskOptions(NamedTuple):
    """The user's options for reading mask files: `--palette`, `--resize` and `--stored-values`."""

    palette: str | Path | None = None
    resize: str | None = None
    stored_values: bool = False


class _Pass:
    """What one pass over mask files collects: counts, errors, and the indices and colours seen."""

    def __init__(self, plan: Plan, measures: Sequence[Measure]) -> None:
        self.accumulator = Accumulator(plan, measures)
        self.evidence = {name: Evidence() for name in plan.conditions}
        self.problems = {name: Problems() for name in plan.conditions}
        self.label_hashes: list[str] = []

    def merge(self, later: "_Pass") -> None:
        """Add what was collected from a later block of images."""
        self.accumulator.merge(later.accumulator)
        self.label_hashes += later.label_hashes
        for name in later.accumulator.plan.conditions:
            self.evidence[name].merge(later.evidence[name])
            self.problems[name].merge(later.problems[name])


def count_files(
    benchmark: Benchmark,
    files: dict[str, Files],
    options: MaskOptions,
    problems: Problems,
    jobs: int | None,
    measures: Sequence[Measure] = (),
) -> tuple[dict[str, Arrays], dict[str, MaskReader]]:
    """Count a submission's masks, and return the count arrays and the mask reader by condition.

    Errors in individual files are added to `problems`, and the counts are valid only if there were
    none. Palette indices and grey levels are first taken to be class ids. Files are read a second
    time only if, taken together, they show that their colours encode the classes.
    """
    reader = _first_reader(benchmark, options)
    palette = load_palette(options.palette, None if options.stored_values else reader.classes)
    readers = dict.fromkeys(files, reader)
    measures = measures or chosen_measures()
    first = _count(benchmark, files, readers, measures, jobs)
    passes = dict.fromkeys(files, first)
    readings = _choose_readings(first.evidence, reader.reading.valid, palette)
    if again := {name: files[name] for name in files if readings[name] != reader.reading}:
        readers |= {name: replace(reader, reading=readings[name]) for name in again}
        passes |= dict.fromkeys(again, _count(benchmark, again, readers, measures, jobs))
    close_archives()
    for name, found in passes.items():
        problems.merge(found.problems[name])
    return {name: found.accumulator.of(name) for name, found in passes.items()}, readers


def _first_reader(benchmark: Benchmark, options: MaskOptions) -> MaskReader:
    if options.resize is not None:
        check_choice("resize rule", options.resize, RESIZE_RULES)
    classes = len(benchmark.classes)
    table = benchmark.dataset.class_of_predicted if options.stored_values else None
    valid = [v for v, index in table.items() if index != IGNORE] if table else range(classes)
    return MaskReader(classes, Reading(frozenset(valid)), options.resize, table)


def _choose_readings(
    evidence: dict[str, Evidence], valid: frozenset[int], palette: Palette | str | None
) -> dict[str, Reading]:
    """Choose how pixel values map to classes, and return the choice for each condition.

    All conditions get the same choice if one fits every file. Otherwise each gets its own.
    """
    whole = Evidence()
    for part in evidence.values():
        whole.merge(part)
    try:
        return dict.fromkeys(evidence, choose_reading(whole, valid, palette))
    except InputError:
        return {name: choose_reading(part, valid, palette) for name, part in evidence.items()}


class _Block(NamedTuple):
    plan: Plan
    files: dict[str, Files]  # by condition, for this block's images only


def _count(
    benchmark: Benchmark,
    files: dict[str, Files],
    readers: dict[str, MaskReader],
    measures: Sequence[Measure],
    jobs: int | None,
) -> _Pass:
    plan = Plan.whole(files, range(len(benchmark.ids)))
    blocks = []
    for block in plan.blocks(BLOCK_SIZE):
        rows = slice(block.rows[0], block.rows[-1] + 1)
        parts = {name: Files(path, entries[rows]) for name, (path, entries) in files.items()}
        blocks.append(_Block(block, parts))
    if jobs is None:
        jobs = default_jobs(files.values())
    count = functools.partial(_count_block, benchmark, readers, measures)
    whole = _Pass(plan, measures)
    for part in run_tasks(count, blocks, "Scoring", jobs=jobs, steps=lambda b: len(b.plan.rows)):
        whole.merge(part)
    checked_digest(benchmark, LABELS, whole.label_hashes)
    return whole


def default_jobs(files: Iterable[Files]) -> int:
    """Return the default number of worker processes for scoring these mask files.

    It is one for each core, or fewer if there are few files or if every worker's copy of the zip
    directories would fill the memory.
    """
    entries = [entry for _, found in files for entry in found if entry]
    if len(entries) < FILES_WORTH_WORKERS:
        return 1
    zipped = sum(isinstance(entry, Zipped) for entry in entries)
    return min(joblib.cpu_count(), math.ceil(ZIPPED_FILES_IN_MEMORY / max(zipped, 1)))


def _count_block(
    benchmark: Benchmark, readers: dict[str, MaskReader], measures: Sequence[Measure], block: _Block
) -> _Pass:
    """Count one block of images in every condition, decoding each label only once."""
    found = _Pass(block.plan, measures)
    classes = len(benchmark.classes)
    labels = {row: _label(benchmark, benchmark.ids[row]) for row in block.plan.rows.tolist()}
    found.label_hashes += map(pixels_hash, labels.values())
    for condition, (path, entries) in block.files.items():
        reader = readers[condition]
        evidence = found.evidence[condition]
        by_row = {}
        for (row, label), entry in zip(labels.items(), entries, strict=True):
            if entry is not None:
                name = locate(path, entry)
                try:
                    mask = reader.ids(read_entry(path, entry), name, label, evidence)
                    by_row[row] = count_pair(measures, Pair(label, mask, classes, name))
                except FileError as error:
                    found.problems[condition].add(error)
        if by_row:
            by_measure = zip(*by_row.values(), strict=True)
            found.accumulator.add_counts(Plan.whole([condition], by_row), by_measure)
    return found


def _label(benchmark: Benchmark, image_id: str) -> np.ndarray:
    try:
        return benchmark.label(image_id)
    except FileError as error:
        raise InputError(
            f"The benchmark is damaged. Build it again to repair it. {error}"
        ) from error
