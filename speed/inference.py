"""Time `evaluator run` against a typical evaluation loop for SCHP at 473 px, on a GPU if any."""

import statistics
import tempfile
import time
import warnings
from pathlib import Path

import click
import numpy as np
import torch
from PIL import Image
from torch import nn

import evaluator
import human_parsers
from benchmark_builder import build
from human_parsers.heads import SCHP
from human_parsers.models.modules import TorchAdapter
from human_parsers.runtime.devices import choose_device, computing_on, device_name
from human_parsers.transforms.letterbox import Letterbox
from manifests import Benchmark
from manifests.sources.datasets import load_dataset
from manifests.support.commands import EXISTING_FILE, EXISTING_FOLDER
from manifests.support.console import logger
from speed.measuring import Targets, alternating, command, median_ratio
from speed.networks import random_network
from speed.sources import lip_samples, repeated_source

CLASSES = len(load_dataset("lip").classes)


@torch.no_grad()
def usual_loop(
    bench: Benchmark,
    network: nn.Module,
    device: torch.device,
    side: int = 473,
    limit: int | None = None,
) -> None:
    """Evaluate the clean images as most parsers' own code does, as a reference for timing.

    It uses a batch size of 1, fp32 and unfolded batch norm, and takes the argmax on the CPU.
    """
    mean = np.float32(SCHP.PREPROCESSING.mean)
    std = np.float32(SCHP.PREPROCESSING.std)
    for image_id in bench.ids[:limit]:
        image, label = bench.image(image_id), bench.label(image_id)
        box = Letterbox.fit(label.shape, (side, side))
        matrix = np.array([1, 0, -box.left, 0, 1, -box.top]) / box.scale
        framed = Image.fromarray(image).transform(
            (side, side), Image.Transform.AFFINE, matrix.tolist(), Image.Resampling.BILINEAR
        )
        pixels = (np.asarray(framed, np.float32)[..., ::-1] / 255 - mean) / std
        inputs = torch.from_numpy(pixels).permute(2, 0, 1)[None].contiguous().to(device)
        # Use the same settings as `evaluator run`. By default, cuDNN would use TF32.
        with computing_on(device, fixed_shapes=True):
            logits = network(inputs)["logits"]
        logits = nn.functional.interpolate(logits, side, mode="bilinear", align_corners=True)
        rows, columns = (places.clip(0, side - 1) for places in box.nearest(*label.shape))
        mask = logits[0].permute(1, 2, 0).cpu().numpy().argmax(2)[rows][:, columns]
        np.bincount(label[label != 255].astype(int) * CLASSES + mask[label != 255])


def share_in_network(bench: Benchmark, parser: human_parsers.Parser) -> float:
    adapter, marks = parser.model, []
    assert isinstance(adapter, TorchAdapter)
    network = adapter.network
    network.register_forward_pre_hook(lambda *_: marks.append(-time.perf_counter()))
    network.register_forward_hook(lambda *_: marks.append(time.perf_counter()))
    started = time.perf_counter()
    evaluator.run(bench, parser)
    return 100 * sum(marks) / (time.perf_counter() - started)


def clean_benchmark(source: Path, count: int, folder: Path) -> Benchmark:
    links = repeated_source(lip_samples(source, 200), count, folder / f"source-{count}")
    bench = build("lip", source=links, out=folder / f"bench-{count}", corruptions=[])
    assert bench is not None
    return bench


def megabytes_in_run(model: Path, bench: Benchmark) -> float:
    options = "--model", model, "--set", "size=65", "--out", bench.path.with_suffix(".h5")
    return command("evaluator", "run", bench.path, *options).megabytes


@click.command(help=__doc__)
@click.argument("source", type=EXISTING_FOLDER)
@click.option("--trained", type=EXISTING_FILE, help="A LIP checkpoint, to compare precisions with.")
@click.option("--rounds", default=3)
def main(source: Path, trained: Path | None, rounds: int) -> None:
    targets, device, logger.disabled = Targets(), choose_device(), True
    on_gpu = device.type == "cuda"
    count, precision = (2000, "fp16") if on_gpu else (4, "fp32")
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as name:
        scratch, path = Path(name), Path(name, "model.safetensors")
        bench = clean_benchmark(source, count, scratch)
        network = random_network(path).to(device)
        parser = human_parsers.load(path, precision=precision)
        times = alternating(
            rounds,
            ours=lambda: evaluator.run(bench, parser),
            usual=lambda: usual_loop(bench, network, device),
        )
        speeds = (f"{key} {count / statistics.median(spent):.2f}" for key, spent in times.items())
        print(f"{device_name(device)}, ours in {precision}; images a second:", *speeds)
        targets.at_least(
            "speed-up over the usual loop",
            median_ratio(times["usual"], times["ours"]),
            10 if on_gpu else 1.1,
        )
        if not on_gpu:
            targets.at_least(
                "per cent of the time in the network", share_in_network(bench, parser), 90
            )
        if trained:
            exact, quick = (
                evaluator.run(bench, trained, precision=p).metrics().miou.item()
                for p in ("fp32", "fp16")
            )
            targets.at_most("mIoU difference between fp16 and fp32", abs(exact - quick), 0.05)

        random_network(path, small=True)
        few, many = (
            megabytes_in_run(path, clean_benchmark(source, size, scratch)) for size in (200, 4000)
        )
        print(
            f"Host memory with a small network: {few:.0f} MB for 200 images, {many:.0f} for 4,000"
        )
        targets.at_most("memory for 4,000 images, relative to 200", many / few, 1.1)
    targets.exit()


if __name__ == "__main__":
    main()
