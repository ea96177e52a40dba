"""The last step of `score` and `run`: store the result, and say what the user should know."""

import math
from collections.abc import Iterable
from pathlib import Path

from evaluator.metrics.segmentation import Metric
from evaluator.results import storage
from evaluator.results.data import ResultData
from evaluator.results.doubts import find_doubts
from evaluator.sampling import WHOLE, SamplingSchedule
from manifests.sources.datasets import Dataset
from manifests.support.console import note
from manifests.support.errors import warn

PAIRS_FOR_A_VERDICT = 400  # 25 for each corruption


def advise_on_sample(
    schedule: SamplingSchedule, conditions: Iterable[str], sample: int, dataset: Dataset
) -> None:
    """Recommend one larger sample, if this one leaves conditions empty or is too rough.

    A report on stability says which corruption hurts most, and that needs a larger sample.
    """
    wants_verdict = Metric().on(dataset).is_stability
    pairs = PAIRS_FOR_A_VERDICT if wants_verdict else WHOLE
    enough = min(math.ceil(pairs / schedule.images), WHOLE)
    opening = f"A sample of {sample} from {schedule.images:,} images"
    aim = "To tell what hurts most" if wants_verdict else "To reach them all"
    remedy = f"{aim}, repeat the command with --sample {enough}."
    if empty := [name for name in conditions if not schedule.rows(name, sample).size]:
        warn(
            f"{opening} gives none to {len(empty)} of the conditions, so the result is partial. "
            + remedy
        )
    elif wants_verdict and sample < enough:
        note(f"{opening} gives a rough mean. {remedy}")


def store_and_warn(result: ResultData, out: Path | None) -> None:
    """Store a new result, and warn of whatever looks wrong in it."""
    if out is not None:
        storage.write(result, out)
        if out.suffix != ".h5":
            warn(f"{out} is an HDF5 file, and is found in a folder only if it ends in .h5.")
    for doubt in find_doubts(result):
        was_shown = result.provenance.run and doubt.text in result.provenance.warnings  # on loading
        if not was_shown:
            warn(doubt.text)
    absent = [name for name, images in result.images_by_class.items() if not images]
    if absent and not Metric().on(result.dataset).is_stability:
        note(f"No label has these classes, so the means leave them out: {', '.join(absent)}.")
