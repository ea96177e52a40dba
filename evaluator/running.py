"""Run a model over a benchmark, and score it."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from evaluator.attacks import EPSILON, ITERATIONS, Attack, chosen_attacks
from evaluator.inference.evaluation import EarlierWork, Evaluation
from evaluator.inference.models import is_plain_function, loaded_parser, refuse_options_of_networks
from evaluator.inference.predictor import FunctionPredictor, Predictor
from evaluator.inference.saved_predictions import masks_beside
from evaluator.measures import chosen_measures
from evaluator.plan import chosen_conditions
from evaluator.results.finishing import advise_on_sample, store_and_warn
from evaluator.results.provenance import SubmissionInfo
from evaluator.results.result import Result
from evaluator.results.storage import check_destination
from evaluator.sampling import checked_sample
from human_parsers.runtime.ranks import alone, held_by_first, process_group, rank
from human_parsers.transforms.preprocessing import settings_table
from human_parsers.zoo import entry_named
from manifests.benchmark import Benchmark, open_benchmark
from manifests.support.errors import InputError, check_choice
from manifests.support.records import parse_overrides, read_toml, validated
from manifests.support.slugs import slugs
from manifests.support.user_code import names_function

LARGEST_SCALE = 4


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
    conditions = chosen_conditions(opened, corruptions, severities)
    attacks = chosen_attacks(attack, epsilon, step, iterations, seed)
    scales = _checked_scales(scales)
    check_choice("geometry", geometry, ["exact", "paper"])
    for option, count in {"batch_size": batch_size, "limit": limit}.items():
        if count is not None and count < 1:
            raise InputError(f"{option} must be 1 or more, not {count}.")
    sample = checked_sample(sample)
    counted = chosen_measures(measures)
    target = None if out is None else Path(out)
    is_folder = target is not None and (target.is_dir() or str(out).endswith(("/", os.sep)))
    if target and not is_folder:
        check_destination(target)
    declared = read_toml(Path(submission)) if submission else {}
    loading = {
        "weights": weights,
        "weights_key": weights_key,
        "preprocessing": settings_table(preprocessing) | parse_overrides(set),
        "compile": compile,
    }

    predictor: Predictor
    if is_plain_function(model):
        refuse_options_of_networks(
            loading
            | {
                "preprocessing": preprocessing,
                "set": parse_overrides(set),
                "flip": flip,
                "scales": scales != (1,),
                "geometry": geometry != "exact",
                "precision": precision != "fp32",
                "attack": attacks,
            }
        )
        predictor = FunctionPredictor(opened, model)
    else:
        from evaluator.inference.parser_predictor import ParserPredictor

        classes = len(opened.classes) if opened.dataset.has_labels else None
        parser = loaded_parser(model, loading, classes, device, precision)
        predictor = ParserPredictor(
            opened,
            parser,
            flip=flip,
            scales=scales,
            geometry=geometry,
            attacks=attacks,
            batch_size=batch_size,
            jobs=jobs,
        )

    is_named = name is not None or "name" in declared
    declared = {"name": _default_name(model, predictor)} | declared | predictor.declared
    declared |= {"benchmark": opened.id} | ({} if name is None else {"name": name})
    info = validated(SubmissionInfo, declared, submission or "--name")
    if target and is_folder:
        target /= f"{slugs([str(info.name)])[0]}.h5"
        check_destination(target)
    saving = None if save_predictions is None else Path(save_predictions)
    if target and not saving and not opened.dataset.has_labels:
        saving = masks_beside(target)
    # An object in memory is expected to have changed; a file is expected to be the same.
    is_file = isinstance(model, str | Path)
    earlier: EarlierWork = "resume" if resume else "ask" if is_file and not overwrite else "discard"
    names = conditions + [attack.name for attack in attacks]
    with (
        predictor.on_its_device(),
        process_group() if distributed else alone(),
        held_by_first(target),
        held_by_first(saving),
    ):
        evaluation = Evaluation(
            predictor,
            conditions=names,
            measures=counted,
            info=info,
            limit=limit,
            sample=sample,
            out=target,
            save_predictions=saving,
            earlier_work=earlier,
            is_named=is_named,
            overwrite=overwrite,
        )
        if rank() == 0:
            wants_verdict = not opened.dataset.has_labels
            advise_on_sample(evaluation.deal, conditions, sample, wants_verdict=wants_verdict)
        result = evaluation.run()
        if rank() == 0:
            store_and_warn(result, target)
            evaluation.clear_journal(result)
    return result


def _default_name(model: Any, predictor: Predictor) -> str:
    if not isinstance(model, str | Path):
        return predictor.metadata.architecture
    if entry := entry_named(model):
        return entry.name
    if names_function(str(model)):
        return str(model).rpartition(":")[2]
    path = Path(model).absolute()
    return path.name if path.is_dir() else path.stem


def _checked_scales(scales: Sequence[float] | None) -> tuple[float, ...]:
    found = (1.0,) if scales is None else tuple(sorted({float(scale) for scale in scales}))
    if not found or not all(0 < scale <= LARGEST_SCALE for scale in found):
        raise InputError(f"Scales must be above 0 and at most {LARGEST_SCALE}, such as 0.5,1,1.5.")
    return found
