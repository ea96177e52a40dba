"""What a model's training means for its scores on one benchmark."""

from evaluator.results.provenance import SubmissionInfo
from human_parsers.models.history import History
from human_parsers.zoo.label_sets import has_seen
from manifests.benchmark import Benchmark
from manifests.imaging.fingerprints import count_known
from manifests.sources.datasets import builtin_datasets
from manifests.support.errors import warn_about_scores

# A few images may merely look alike. Above this fraction, the model is ranked apart.
MOST_LOOKALIKES = 0.05


def declared_on(benchmark: Benchmark, declared: SubmissionInfo, history: History) -> SubmissionInfo:
    """Add what follows from comparing a model's training data with the benchmark's."""
    dataset = benchmark.dataset
    others = [
        f"the labels of {name}"
        for name in history.tuned_on_datasets
        if name != dataset.name and not has_seen({name}.intersection(builtin_datasets()), dataset)
    ]
    update: dict[str, object] = {}
    if others:
        update["extra_data"] = "; ".join([declared.extra_data] * declared.uses_extra_data + others)
    if has_seen(history.trained_on_test_images, dataset) or _knows_images(benchmark, history):
        update["trained_on_test_images"] = True
    return declared.model_copy(update=update)


def _knows_images(benchmark: Benchmark, history: History) -> bool:
    """Look for the photographs of a fine-tuning in a benchmark that it may not have been given."""
    if not history.fingerprints:
        return False
    known = count_known(map(benchmark.image, benchmark.ids), history.fingerprints)
    if known:
        warn_about_scores(
            f"{known:,} of the benchmark's {len(benchmark.ids):,} images look like photographs "
            "that this model, or its teacher, was fine-tuned on. Its scores on those are too high. "
            "Given --benchmark, `heteraug finetune` leaves such copies out."
        )
    return known > MOST_LOOKALIKES * len(benchmark.ids)
