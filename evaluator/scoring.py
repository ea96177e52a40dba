"""The `score` function, which scores a folder or zip file of predicted masks."""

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
    """Score saved prediction masks against a benchmark's labels.

    The keyword arguments match the flags of `evaluator score`.

    Args:
        benchmark: An open benchmark, or the path of its folder. Only its labels are needed.
        predictions: A folder or zip file that contains a folder of masks for each condition.
        name: The model's name in tables. The default is the name in `submission.toml`, or else the
            name of the folder or zip file.
        out: The result file to write.
        overwrite: Replace any result in `out`.
        sample: Score each image clean and in only this many of the 80 corrupted conditions, and
            estimate the scores. `run` and `predict_benchmark.py` choose the same conditions.
        measures: Optional measures to count as well. `boundary` adds Boundary IoU.
        partial: Accept predictions that lack some conditions. Such a result is never ranked.
        palette: How to turn colour masks into class ids: a palette's name or file, `grey` or
            `indices`.
        pattern: The pattern of the masks' file names, such as `{id}_fake_B.png`.
        resize: The resize to undo on masks whose size differs from their label's: `stretch`,
            `letterbox` or `letterbox-ce2p`.
        stored_values: The masks use the raw values of the dataset's original label files, so
            convert them to class ids with the dataset's `label_map`.
        jobs: The number of worker processes. The default is all cores, or fewer for a very large
            zip file.

    Returns:
        The result, with the pixel counts of each condition. It is also written to `out`, if given.

    Raises:
        InputError: If masks are missing or invalid, if the benchmark has no labels, or if `out`
            holds a result that would be lost.

    Examples:
        >>> result = evaluator.score("LIP-C", "masks", name="Mine", out="results/mine.h5")
    """
    opened = open_benchmark(benchmark)
    require_labels(opened, "Scoring masks")
    root = Path(predictions)
    sample = checked_sample(sample)
    counted = chosen_measures(measures)
    if any(measure.needs_confidences for measure in counted):
        raise InputError(f"{NO_CONFIDENCE} Use `evaluator run` to measure it.")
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
            raise InputError(
                f"{root} has no clean masks, which are needed to estimate the scores of a sample. "
                "Add them in a folder named clean."
            )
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
