"""The last step of `score` and `run`: store the result, and show its warnings and notes."""

import math
from collections.abc import Iterable
from pathlib import Path

from evaluator.metrics.segmentation import Metric
from evaluator.results import storage
from evaluator.results.data import ResultData
from evaluator.results.doubts import find_doubts
from evaluator.sampling import FULL_SAMPLE, SamplingSchedule
from manifests.sources.datasets import Dataset
from manifests.support.console import note
from manifests.support.errors import warn

# The (image, condition) pairs needed to tell which corruption hurts most: 25 for each corruption.
PAIRS_TO_RANK_CORRUPTIONS = 400


def advise_on_sample(
    schedule: SamplingSchedule, conditions: Iterable[str], sample: int, dataset: Dataset
) -> None:
    """Recommend a larger `--sample` if this one leaves a condition with no images or is too small.

    The second case applies only to photographs with no labels. Their report says which corruption
    hurts most, and that needs a larger sample than a mean does.
    """
    ranks_corruptions = Metric().on(dataset).is_stability
    pairs = PAIRS_TO_RANK_CORRUPTIONS if ranks_corruptions else FULL_SAMPLE
    enough = min(math.ceil(pairs / schedule.images), FULL_SAMPLE)
    opening = f"A sample of {sample} from {schedule.images:,} images"
    aim = "To tell what hurts most" if ranks_corruptions else "To cover every condition"
    remedy = f"{aim}, repeat the command with --sample {enough}."
    if empty := [name for name in conditions if not schedule.rows(name, sample).size]:
        warn(
            f"{opening} gives no images to {len(empty)} of the conditions, so the result is "
            "partial. " + remedy
        )
    elif ranks_corruptions and sample < enough:
        note(f"{opening} gives a rough mean. {remedy}")


def store_and_warn(result: ResultData, out: Path | None) -> None:
    """Write a new result to `out`, if given, and warn about any sanity check that it fails."""
    if out is not None:
        storage.write(result, out)
        if out.suffix != ".h5":
            warn(
                f"The result {out} is an HDF5 file, but its name does not end in .h5. "
                "Rename it, or commands that search a folder for results will miss it."
            )
    for doubt in find_doubts(result):
        # A run has already shown its own warnings, when it loaded the model.
        was_shown = result.provenance.run and doubt.text in result.provenance.warnings
        if not was_shown:
            warn(doubt.text)
    absent = [name for name, images in result.images_by_class.items() if not images]
    if absent and not Metric().on(result.dataset).is_stability:
        note(f"No label has these classes, so the means leave them out: {', '.join(absent)}.")
