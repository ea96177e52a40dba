"""Works out whether a model's training used extra data, or a benchmark's own test images."""

from evaluator.results.provenance import SubmissionInfo
from human_parsers.models.history import History
from human_parsers.zoo.label_sets import has_seen
from manifests.benchmark import Benchmark
from manifests.imaging.fingerprints import count_known
from manifests.sources.datasets import builtin_datasets
from manifests.support.errors import warn_about_scores

# A few test images may resemble training images by chance. If more than this fraction do, the
# model counts as trained on the test images, and is ranked separately.
MOST_LOOKALIKES = 0.05


def declared_on(benchmark: Benchmark, declared: SubmissionInfo, history: History) -> SubmissionInfo:
    """Return a model's declarations, updated by comparing its training data with the benchmark.

    Fine-tuning on another dataset's labels is added to `extra_data`. `trained_on_test_images` is
    set if the model may have been trained on the benchmark's images.
    """
    dataset = benchmark.dataset
    others = [
        f"the labels of {name}"
        for name in history.tuned_on_datasets
        if name != dataset.name and not has_seen({name}.intersection(builtin_datasets()), dataset)
    ]
    update: dict[str, object] = {}
    if others:
        update["extra_data"] = "; ".join([declared.extra_data] * declared.uses_extra_data + others)
    if has_seen(history.trained_on_test_images, dataset) or _was_tuned_on_test_images(
        benchmark, history
    ):
        update["trained_on_test_images"] = True
    return declared.model_copy(update=update)


def _was_tuned_on_test_images(benchmark: Benchmark, history: History) -> bool:
    """Return whether many of the benchmark's images look like the model's fine-tuning images.

    It warns if there is any match. Matches can occur if the fine-tuning was not given this
    benchmark, and so could not leave its images out.
    """
    if not history.fingerprints:
        return False
    known = count_known(map(benchmark.image, benchmark.ids), history.fingerprints)
    if known:
        warn_about_scores(
            f"{known:,} of the benchmark's {len(benchmark.ids):,} images look like photographs "
            "that this model, or its teacher, was fine-tuned on. Its scores on those are too high. "
            "To leave such copies out of the training, pass --benchmark to `heteraug finetune`."
        )
    return known > MOST_LOOKALIKES * len(benchmark.ids)
