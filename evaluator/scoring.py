"""Score a folder or a zip of predicted masks."""

from collections.abc import Iterable
from contextlib import nullcontext
from pathlib import Path

from evaluator.measures import chosen_measures
from evaluator.measures.confidence import NO_CONFIDENCE
from evaluator.predictions.counting import MaskOptions, count_files
from evaluator.predictions.submission import find_submission
from evaluator.results.finishing import advise_on_sample, store_and_warn
from evaluator.results.provenance import Provenance
from evaluator.results.replacing import Coverage, check_replaceable, check_same_counts
from evaluator.results.result import Result
from evaluator.results.storage import check_destination, read_destination
from evaluator.sampling import checked_sample, sampling_schedule
from manifests.benchmark import Benchmark, open_benchmark, require_labels
from manifests.conditions import CLEAN, CONDITIONS_BY_NAME
from manifests.support.errors import FileError, InputError, Problems
from manifests.support.locks import exclusive
from manifests.support.records import validated


def score(
    benchmark: str | Path | Benchmark,
    predictions: str | Path,
    *,
    name: str | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    sample: int | None = None,
    measures: str | Iterable[str] = (),
    partial: bool = False,
    palette: str | Path | None = None,
    pattern: str | None = None,
    resize: str | None = None,
    stored_values: bool = False,
    jobs: int | None = None,
) -> Result:
    """Count a submission's pixels against the labels. The options are the command's flags.

    Args:
        benchmark: A benchmark, or its folder. Its labels are enough.
        predictions: A folder or zip with a folder of masks for each condition.
        name: The model's name in tables. By default, the submission's or the folder's.
        out: The result file.
        overwrite: Replace any result that is in `out`.
        sample: Score each image clean and in only so many of the 80 conditions, as `run` and
            `predict_benchmark.py` choose them, and estimate the scores.
        measures: `boundary` also counts Boundary IoU.
        partial: Accept missing conditions. Such a result is never ranked.
        palette: How to read colour masks: a palette's name or file, `grey` or `indices`.
        pattern: The masks' file names, such as `{id}_fake_B.png`.
        resize: Undo this resize on masks of another size: `stretch`, `letterbox` or
            `letterbox-ce2p`.
        stored_values: The masks hold values as the download's label files do, and pass through the
            dataset's `label_map`.
        jobs: Worker processes. By default, all cores, or fewer for a very large zip.

    Returns:
        The result.

    Example:
        >>> result = evaluator.score("LIP-C", "masks", name="Mine", out="results/mine.h5")
    """
    opened = open_benchmark(benchmark)
    require_labels(opened, "Scoring masks")
    root = Path(predictions)
    sample = checked_sample(sample)
    counted = chosen_measures(measures)
    if any(measure.needs_confidences for measure in counted):
        raise InputError(f"{NO_CONFIDENCE} Use `evaluator run` for it.")
    schedule = sampling_schedule(opened.ids)
    problems = Problems()
    target = None if out is None else Path(out)
    if target:
        check_destination(target)
    with exclusive(target) if target else nullcontext():
        earlier = read_destination(target, overwrite=overwrite) if target else None
        files, info = find_submission(
            root, opened, pattern, problems, stored_values=stored_values, sample=sample
        )
        samples = schedule.incomplete(dict.fromkeys(files, sample))
        if name is None:
            name = info.name or root.absolute().name.removesuffix(".zip")
        stated = {"name": name, "declared": info, "warnings": info.warnings, "resize": resize}
        provenance = validated(Provenance, stated, "--name")
        needed = [] if partial else [c for c in CONDITIONS_BY_NAME if schedule.rows(c, sample).size]
        for missing in (c for c in needed if c not in files):
            cause = "missing condition; a ranked result needs all 81, and --partial scores fewer"
            problems.add(FileError(cause, missing))
        if samples and CLEAN.name not in files:
            raise InputError(f"{root} has no clean masks, from which a sample is estimated.")
        if target and earlier and not problems:
            kept = dict.fromkeys(files, tuple(measure.name for measure in counted))
            coverage = Coverage(opened.id, provenance, kept, len(opened.ids), samples)
            check_replaceable(target, earlier, coverage)

        options = MaskOptions(palette, resize, stored_values)
        arrays, _ = count_files(opened, files, options, problems, jobs, counted)
        problems.refuse(f"{root} cannot be scored")
        manifest = opened.manifest
        result = Result(
            manifest.description,
            manifest.digests,
            provenance,
            arrays,
            samples=samples,
            user_corruptions=tuple(manifest.user_corruptions),
        )
        if target and earlier:
            check_same_counts(target, earlier, result)
        advise_on_sample(schedule, CONDITIONS_BY_NAME, sample, opened.dataset)
        store_and_warn(result, target)
    return result
