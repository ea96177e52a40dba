"""Measure inference and training speed on a GPU, and print a report to send to the maintainers.

It needs no dataset. Without a GPU, it runs at a tiny size on the CPU.
"""

import json
import math
import os
import platform
import tempfile
import warnings
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np
import torch

import evaluator
import heteraug
import human_parsers
from human_parsers.runtime.devices import choose_device, device_name
from manifests import Benchmark, InputError
from manifests.sources.datasets import load_dataset
from manifests.support.console import logger
from speed.adaptation import measure_adaptation
from speed.inference import usual_loop
from speed.measuring import Targets, seconds
from speed.networks import random_network
from speed.sources import synthetic_benchmark
from speed.training import measure_training

SHIPPED_PARSER = "dinov2-small-pascal"
OPTIONAL_MEASURES = ("confidence", "boundary")
ATTACK_STEPS = 3
BATCH = 27  # a third of an image's 81 conditions


class Scale(NamedTuple):
    most_images: int
    side: int
    passes: int  # forward passes when the network is timed alone
    sample: int
    few_images: int  # for the slow measurements
    steps: int  # fine-tuning steps
    precisions: tuple[str, ...]
    training: dict[str, object]


FULL = Scale(400, 473, 10, 4, 16, 40, ("fp32", "fp16", "bf16"), {})
TINY_NETWORK = {"depth": 18, "head_width": 0.125, "output_stride": 32}
TINY = Scale(2, 33, 1, 1, 1, 1, ("fp32",), {"network": TINY_NETWORK, "preprocessing.size": 33})
SECONDS_FOR_A_RUN = 15


def network_speed(parser: human_parsers.Parser, device: torch.device, scale: Scale) -> float:
    inputs = torch.randn(BATCH, 3, scale.side, scale.side, device=device)

    def passes() -> None:
        with torch.no_grad(), parser.model.computing():
            for _ in range(scale.passes):
                parser.model(inputs)
        torch.get_device_module(device).synchronize()

    passes()
    return scale.passes * BATCH / seconds(passes)


def measure_inference(
    device: torch.device, scale: Scale, bench: Benchmark, targets: Targets
) -> None:
    path = bench.path.with_name("model.safetensors")
    network = random_network(path, small=scale is TINY).to(device)
    loop = partial(usual_loop, bench, network, device, scale.side, 4 * scale.few_images)
    loop()
    usual = len(bench.ids[: 4 * scale.few_images]) / seconds(loop)
    print(f"Images a second. The usual loop, in fp32: {usual:.1f}")
    masks = {}
    for precision in scale.precisions:
        if precision == "bf16" and not torch.cuda.is_bf16_supported(including_emulation=False):
            continue
        parser = human_parsers.load(path, precision=precision, preprocessing={"size": scale.side})
        with torch.no_grad():
            alone = network_speed(parser, device, scale)
        evaluator.run(bench, parser, limit=1, jobs=0)  # compiles the corruptions
        count = min(len(bench.ids), math.ceil(SECONDS_FOR_A_RUN * alone / len(bench.conditions)))
        spent = seconds(partial(evaluator.run, bench, parser, limit=count))
        ours = count * len(bench.conditions) / spent
        print(f"{precision}: our run on demand {ours:.1f}, the network alone {alone:.1f}")
        masks[precision] = np.stack([parser(bench.image(image_id)) for image_id in bench.ids[:20]])
        if precision != "fp32":
            print(f"  agrees with fp32 on {(masks[precision] == masks['fp32']).mean():.3%}")
        if precision == "fp16":
            targets.at_least("speed, in per cent of the network alone", 100 * ours / alone, 90)
            targets.at_least("speed-up over the usual loop", ours / usual, 10)


def measure_shipped_parser(scale: Scale, bench: Benchmark) -> None:
    """Time a sampled run of a shipped parser, with and without the optional measures.

    Only speed is measured, so the parser's classes need not match the benchmark's.
    """
    as_they_are = {"class_map": list(range(len(load_dataset("pascal-person-part").classes)))}
    try:
        parser = human_parsers.load(SHIPPED_PARSER, preprocessing=as_they_are)
    except InputError as error:
        print(f"{SHIPPED_PARSER} is left out. {error}")
        return
    run = partial(evaluator.run, bench, parser, sample=scale.sample)
    passes = len(bench.ids) * (1 + scale.sample)
    run(measures=OPTIONAL_MEASURES)  # lets cuDNN choose its kernels
    plain = passes / seconds(run)
    measured = passes / seconds(partial(run, measures=OPTIONAL_MEASURES))
    print(
        f"{SHIPPED_PARSER} at K = {scale.sample}, in fp32: {plain:.1f}, and {measured:.1f} with "
        f"{' and '.join(OPTIONAL_MEASURES)}"
    )


def measure_attack(scale: Scale, bench: Benchmark, model: Path) -> None:
    parser = human_parsers.load(model, preprocessing={"size": scale.side})
    options: dict[str, Any] = {"corruptions": [], "attack": "pgd", "iterations": [ATTACK_STEPS]}
    run = partial(evaluator.run, bench, parser, limit=scale.few_images, jobs=0, **options)
    run()
    batched, single = (scale.few_images / seconds(partial(run, batch_size=n)) for n in (None, 1))
    print(
        f"PGD with {ATTACK_STEPS} iterations, images a second in fp32: {batched:.1f} in batches, "
        f"and {single:.1f} one by one"
    )


def measure_finetuning(scale: Scale, bench: Benchmark, model: Path) -> None:
    """Fine-tune with no labels, and print the speed of the last steps, which excludes start-up."""
    photos, out = bench.path.with_name("source") / "val_images", bench.path.with_name("tuned")
    batch_size = min(8, len(bench.ids))
    settings = {"steps": scale.steps, "batch_size": batch_size, "preprocessing.size": scale.side}
    heteraug.finetune(model, source=photos, out=out, set=settings)
    last = json.loads((out / "metrics.jsonl").read_text().splitlines()[-1])
    print(f"Fine-tuning with no labels, images a second: {last['images_per_second']:.1f}")


@click.command(help=__doc__)
def main() -> None:
    device, targets, logger.disabled = choose_device(), Targets(), True
    on_gpu = device.type == "cuda"
    warnings.simplefilter("ignore")
    versions = f"torch {torch.__version__}, Python {platform.python_version()}"
    print(f"{device_name(device)}, {os.cpu_count()} CPUs, {versions}")
    if not on_gpu:
        print("No CUDA GPU: a tiny network checks that this runs, so the timings mean nothing.")
    scale = FULL if on_gpu else TINY
    with tempfile.TemporaryDirectory() as name:
        bench = synthetic_benchmark(scale.most_images, Path(name, "source"))
        measure_inference(device, scale, bench, targets)
        measure_shipped_parser(scale, bench)
        model = bench.path.with_name("model.safetensors")
        few: dict[str, Any] = {"limit": scale.few_images, "sample": 1, "jobs": 0}
        measure_adaptation(bench, model, scale.side, 1, targets, **few)
        measure_attack(scale, bench, model)
        measure_finetuning(scale, bench, model)
    # The recipe's batch of 28 needs a large GPU. About one image for each 2 GB of memory is safe.
    memory = torch.cuda.get_device_properties(device).total_memory if on_gpu else 0
    batch = {"batch_size": min(28, max(2, memory // 2**31))}
    measure_training(device, 5, scale.training | batch, targets)
    if on_gpu:
        targets.exit()


if __name__ == "__main__":
    main()
