"""The `run` function, which runs a model over a benchmark and scores it."""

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
    """Run a model over a benchmark, and score its masks against the labels.

    On photographs with no labels, it measures stability instead: the model's mask of each clean
    image serves as the ground truth. The keyword arguments match the flags of `evaluator run`.

    Args:
        benchmark: An open benchmark, or the path of its folder.
        model: Anything that `human_parsers.load` accepts or returns, or a plain function from an
            RGB uint8 array (height, width, 3) to integer class ids (height, width).
        name: The model's name in tables. The default is the name of its file or function.
        out: The result file to write, or a folder in which the file is named after the model. A
            folder must exist, or be given as a string that ends in `/`. With `out`, repeating the
            call resumes an interrupted run, and adds any conditions that the result lacks.
        weights: The checkpoint to load into a factory's network or a module. For a model given by
            name, or a head on a frozen DINOv2, this is a local copy of the file that would be
            downloaded, or the folder that contains it.
        weights_key: The state-dict key or prefix of the weights in the checkpoint, such as `ema.`.
        preprocessing: The model's preprocessing settings, as a TOML file or a dictionary.
        set: Overrides of single preprocessing settings, such as `{"size": 473}` or `["size=473"]`.
        flip: Average the predictions for the image and its mirror image.
        scales: Average the predictions at these multiples of the input size, such as `[0.5, 1]`.
        geometry: How a letterboxed prediction is mapped back to the image: `exact`, or `paper`,
            which truncates the image's centre to whole pixels as the published scores do.
        adapt: Adapt the network to each image at test time. Give `norm`, `norm=SHARE`, `tent`,
            `tent=RATE`, `file.py:function`, or an adaptation function itself.
        online: With `adapt`, keep adapting through all the images of each condition, in batches of
            `batch_size`, instead of resetting the network after each image.
        device: The device to run on: `auto`, `cpu`, `cuda`, `cuda:1` or `mps`.
        precision: The floating-point precision: `fp32`, `bf16` or `fp16`.
        compile: Compile the network with `torch.compile`.
        batch_size: The number of images in a batch. The default depends on the input size.
        jobs: The number of processes that load images.
        corruptions: Run only these corruptions or groups of corruptions, and the clean images.
        severities: Run the corruptions only at these severities.
        sample: Run each image clean and in only this many of the 80 corrupted conditions, and
            estimate the scores. A later run into the same `out`, with a larger sample or none,
            computes only what is missing.
        measures: Optional measures to count as well: `confidence` (ECE and AUROC), `boundary`
            (Boundary IoU), or both. Conditions that `out` has without them are run again.
        limit: Run only this many images from the start of the benchmark, to try out a set-up. The
            result is marked as partial.
        save_predictions: A folder in which to save the predicted masks. On photographs with no
            labels, the clean masks are the ground truth, so masks are saved by default in
            `<stem of out>-masks`, next to `out`.
        submission: A `submission.toml` with your declarations about the model, such as its
            training data.
        resume: Confirm that a model that no hash identifies, such as a factory, has not changed,
            so that its earlier work is continued.
        overwrite: Replace any result in `out`, and any masks that an earlier run saved.
        attack: Also score the clean images under adversarial attack. Give one or more objects such
            as `evaluator.PGD(…)`, or any of the names `pgd`, `segpgd` and `cospgd`. Attacks given
            by name use `epsilon`, `step`, `iterations` and `seed`.
        epsilon: The attack's largest change to a pixel value, as a fraction of the pixel range. It
            is rounded to the nearest 1/255.
        step: The attack's step size. The default is a quarter of `epsilon`, and at least 1/255.
        iterations: The numbers of gradient steps. A separate attack is run for each number.
        seed: The seed of the random noise that the attack starts from.
        distributed: Under torchrun, divide the work among the ranks. Every rank must make this
            call.

    Returns:
        The result, with the pixel counts of each condition. It is also written to `out`, if given.

    Raises:
        InputError: If the model or an option is invalid, if the benchmark's files do not match its
            manifest, or if the run would replace another model's result or lose earlier work.

    Examples:
        >>> result = evaluator.run("LIP-C", "schp.pth", flip=True, sample=1)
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
