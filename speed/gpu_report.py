"""Figures to send in from a GPU. It needs no data set, and runs at a tiny size on a CPU."""

import math
import os
import platform
import tempfile
import warnings
from functools import partial
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np
import torch
from PIL import Image

import evaluator
import human_parsers
from benchmark_builder import build
from examples.synthetic_figures import draw_figure
from human_parsers.runtime.devices import choose_device, device_name
from manifests import Benchmark, InputError
from manifests.sources.datasets import load_dataset
from manifests.support.console import logger
from speed.inference import usual_loop
from speed.measuring import Targets, seconds
from speed.networks import random_network
from speed.training import measure_training

IMAGE_SIZE = (230, 305)  # LIP's mean area
SHIPPED_PARSER = "dinov2-small-pascal"
FURTHER_MEASURES = ("confidence", "boundary")
BATCH = 27  # a third of an image's variants


class Scale(NamedTuple):
    most_images: int
    side: int
    passes: int  # of the network alone
    sample: int
    precisions: tuple[str, ...]
    training: dict[str, object]


FULL = Scale(400, 473, 10, 4, ("fp32", "fp16", "bf16"), {})
TINY_NETWORK = {"depth": 18, "head_width": 0.125, "output_stride": 32}
TINY = Scale(1, 33, 1, 1, ("fp32",), {"network": TINY_NETWORK, "preprocessing.size": 33})
SECONDS_FOR_A_RUN = 30


def synthetic_benchmark(count: int, folder: Path) -> Benchmark:
    ids = [f"{index:04}" for index in range(count)]
    for index, image_id in enumerate(ids):
        names = f"val_images/{image_id}.jpg", f"val_segmentations/{image_id}.png"
        for name, pixels in zip(names, draw_figure(index), strict=True):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).resize(IMAGE_SIZE, Image.Resampling.NEAREST).save(folder / name)
    (folder / "val_id.txt").write_text("\n".join(ids))
    bench = build("lip", source=folder, out=folder.with_name("bench"), container="on-demand")
    assert bench is not None
    return bench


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
    usual_loop(bench, network, device, scale.side)
    usual = len(bench.ids) / seconds(lambda: usual_loop(bench, network, device, scale.side))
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
            targets.at_least("per cent of the network alone", 100 * ours / alone, 90)
            targets.at_least("times the usual loop", ours / usual, 10)


def measure_shipped_parser(scale: Scale, bench: Benchmark) -> None:
    """A sample, with and without the further measures. Its classes need not fit for that."""
    as_they_are = {"class_map": list(range(len(load_dataset("pascal-person-part").classes)))}
    try:
        parser = human_parsers.load(SHIPPED_PARSER, preprocessing=as_they_are)
    except InputError as error:
        print(f"{SHIPPED_PARSER} is left out. {error}")
        return
    run = partial(evaluator.run, bench, parser, sample=scale.sample)
    passes = len(bench.ids) * (1 + scale.sample)
    run(measures=FURTHER_MEASURES)  # lets cuDNN choose its kernels
    plain = passes / seconds(run)
    measured = passes / seconds(partial(run, measures=FURTHER_MEASURES))
    print(
        f"{SHIPPED_PARSER} at K = {scale.sample}, in fp32: {plain:.1f}, and {measured:.1f} with "
        f"{' and '.join(FURTHER_MEASURES)}"
    )


@click.command(help=__doc__)
def main() -> None:
    device, targets, logger.disabled = choose_device(), Targets(), True
    on_gpu = device.type == "cuda"
    warnings.simplefilter("ignore")
    versions = f"torch {torch.__version__}, Python {platform.python_version()}"
    print(f"{device_name(device)}, {os.cpu_count()} CPUs, {versions}")
    if not on_gpu:
        print("No CUDA GPU: a tiny network shows that this runs, and its figures mean nothing.")
    scale = FULL if on_gpu else TINY
    with tempfile.TemporaryDirectory() as name:
        bench = synthetic_benchmark(scale.most_images, Path(name, "source"))
        measure_inference(device, scale, bench, targets)
        measure_shipped_parser(scale, bench)
    # The recipe's batch of 28 needs a large card, and about an image for each 2 GB is safe.
    memory = torch.cuda.get_device_properties(device).total_memory if on_gpu else 0
    batch = {"batch_size": min(28, max(2, memory // 2**31))}
    measure_training(device, 5, scale.training | batch, targets)
    if on_gpu:
        targets.exit()


if __name__ == "__main__":
    main()
