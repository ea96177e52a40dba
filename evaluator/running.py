"""Run a model over a benchmark, and score it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from evaluator.attacks import EPSILON, ITERATIONS, Attack, chosen_attacks
from evaluator.inference.loop import run_plan
from evaluator.inference.models import load_model
from evaluator.inference.options import Destination, Inference, Loading, Request, read_declarations
from evaluator.inference.store import open_store
from evaluator.measures import chosen_measures
from evaluator.plan import chosen_conditions
from evaluator.results.result import Result
from evaluator.sampling import checked_sample
from human_parsers.runtime.ranks import alone, process_group
from manifests.benchmark import Benchmark, open_benchmark


def run(
    benchmark: str | Path | Benchmark,
    model: Any,
    *,
    name: str | None = None,
    out: str | Path | None = None,
    weights: str | Path | None = None,
    weights_key: str | None = None,
    preprocessing: str | Path | Mapping[str, Any] | None = None,
    set: Iterable[str] | Mapping[str, Any] = (),
    flip: bool = False,
    scales: Sequence[float] | None = None,
    geometry: str = "exact",
    adapt: str | Callable[[Any], Any] | None = None,
    online: bool = False,
    device: str = "auto",
    precision: str = "fp32",
    compile: bool = False,
    batch_size: int | None = None,
    jobs: int | None = None,
    corruptions: str | Iterable[str] | None = None,
    severities: int | Iterable[int] | None = None,
    sample: int | None = None,
    measures: str | Iterable[str] = (),
    limit: int | None = None,
    save_predictions: str | Path | None = None,
    submission: str | Path | None = None,
    resume: bool = False,
    overwrite: bool = False,
    attack: str | Attack | Iterable[str | Attack] | None = None,
    epsilon: float = EPSILON,
    step: float | None = None,
    iterations: Sequence[int] = ITERATIONS,
    seed: int = 0,
    distributed: bool = False,
) -> Result:
    """Run a model over a benchmark, and count its pixels. The options are the command's flags.

    On photographs with no labels it measures stability: the truth is the model's own clean mask.

    Args:
        benchmark: A benchmark, or its folder.
        model: What `human_parsers.load` takes or gives, or a plain function from an RGB uint8 array
            (height, width, 3) to integer class ids (height, width).
        name: The model's name in tables. By default, its file's or its function's.
        out: The result file, or a folder in which it is named as the model: one that exists, or a
            string that ends in `/`. With it, the same call resumes, and adds conditions.
        weights: The checkpoint for a factory or a module. For a model by name, or a head on a
            frozen DINOv2, the file that would be downloaded, or its folder.
        weights_key: Where the weights are in the checkpoint: a key, or a prefix such as `ema.`.
        preprocessing: A TOML file, or its table.
        set: Single settings of it, such as `{"size": 473}` or `["size=473"]`.
        flip: Average with the mirrored image.
        scales: Average over these sizes of the input.
        geometry: `paper` truncates the letterbox's centre, as the published scores do.
        adapt: Adapt the network to each image at test time, with `norm`, `norm=SHARE`, `tent`,
            `tent=RATE`, `file.py:function`, or such a function itself.
        online: Keep the adapted state through each condition's images, in batches of `batch_size`.
        device: `auto`, `cpu`, `cuda`, `cuda:1` or `mps`.
        precision: `fp32`, `bf16` or `fp16`.
        compile: Use `torch.compile`.
        batch_size: Images in a call of the network. By default, as many as fit a pixel budget.
        jobs: Loading processes.
        corruptions: Only clean, and these corruptions or groups.
        severities: Only these severities.
        sample: Show each image clean and in only so many of the 80 conditions, and estimate the
            scores. A larger sample, or none, into the same `out` adds only what is missing.
        measures: Also count `confidence` (ECE and AUROC), `boundary` (Boundary IoU), or both.
            Conditions that `out` has without them are run again.
        limit: Only the first so many images, to try a set-up. It is marked as partial.
        save_predictions: A folder to write the masks to. On photographs with no labels they are
            the truth, and by default lie beside `out`, in `<its stem>-masks`.
        submission: A `submission.toml` with your declarations.
        resume: Continue the work of a model that no hash identifies, such as a factory.
        overwrite: Replace any result that is in `out`, and the masks that a run has saved.
        attack: Also attack the clean images: with one or more such as `evaluator.PGD(…)`, or with
            any of `pgd`, `segpgd` and `cospgd`, and the next four options.
        epsilon: The attack's budget, as a fraction of the pixel range. It is rounded to the nearest
            1/255.
        step: The attack's step. By default, a quarter of the budget, and at least 1/255.
        iterations: An attack is run for each of these counts.
        seed: Of the attack's random start.
        distributed: Under torchrun, share the work among the ranks, which must all make this call.

    Returns:
        The result.

    Example:
        >>> result = evaluator.run("LIP-C", "schp-lip", flip=True, sample=1)
    """
    opened = open_benchmark(benchmark)
    request = Request(
        conditions=chosen_conditions(opened, corruptions, severities),
        attacks=chosen_attacks(attack, epsilon, step, iterations, seed),
        measures=chosen_measures(measures),
        sample=checked_sample(sample),
        limit=limit,
    )
    loading = Loading(
        weights=weights,
        weights_key=weights_key,
        preprocessing=preprocessing,
        set=set,
        device=device,
        precision=precision,
        compile=compile,
        adapt=adapt,
    )
    inference = Inference(
        flip=flip, scales=scales, geometry=geometry, online=online, batch_size=batch_size, jobs=jobs
    )
    submitted = read_declarations(submission, name)
    destination = Destination(
        out=out, masks=save_predictions, submitted=submitted, resume=resume, overwrite=overwrite
    )
    destination.check()

    with process_group() if distributed else alone():
        predictor = load_model(model, loading, opened.dataset).predictor(opened, request, inference)
        with (
            predictor.on_its_device(),
            open_store(destination, predictor.benchmark, predictor.info, request) as store,
        ):
            work = store.missing()
            counts, speed = run_plan(predictor, work, store)
            return store.commit(work, counts, speed)
