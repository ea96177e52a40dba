"""Compare the speed and mIoU of a shipped parser's int8 export with torch in fp32, on one core."""

import tempfile
import warnings
from pathlib import Path

import click
import torch

import evaluator
import human_parsers
from manifests import open_benchmark
from manifests.support.commands import EXISTING_PATH, OUTPUT_FILE
from manifests.support.console import logger
from speed.measuring import Targets, alternating, median_ratio

TIMED_IMAGES = 5


@click.command(help=f"{__doc__} BENCH is the benchmark of the parser's shipped result.")
@click.argument("benchmark", metavar="BENCH", type=EXISTING_PATH)
@click.option("--model", default="dinov2-small-ccp")
@click.option("--rounds", default=5)
@click.option("--out", type=OUTPUT_FILE, help="Keep the export's result in this file.")
def main(benchmark: Path, model: str, rounds: int, out: Path | None) -> None:
    targets, logger.disabled = Targets(), True
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    bench = open_benchmark(benchmark)
    images = [bench.image(image_id) for image_id in bench.ids[:TIMED_IMAGES]]
    with tempfile.TemporaryDirectory() as name:
        file = evaluator.export(model, out=Path(name, f"{model}-int8.onnx"), int8=True).file
        original, exported = (human_parsers.load(m, device="cpu") for m in (model, file))
        times = alternating(
            rounds,
            original=lambda: list(map(original, images)),
            exported=lambda: list(map(exported, images)),
        )
        ratio = median_ratio(times["original"], times["exported"])
        targets.at_least("speed-up over torch in fp32, from image to mask", ratio, 1.8)
        shipped = evaluator.read_result(model)
        result = evaluator.run(bench, file, sample=shipped.sample, out=out, device="cpu")
    for title in ("clean", "corrupted"):
        theirs, ours = (float(getattr(found.scores(), title)) for found in (shipped, result))
        print(f"{title} mIoU: {theirs:.2f} in torch, and {ours:.2f} in int8")
        targets.at_most(f"the difference in {title} mIoU", abs(ours - theirs), 0.5)
    targets.exit()


if __name__ == "__main__":
    main()
