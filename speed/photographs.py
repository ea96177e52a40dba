"""Measure `build`, `run` and `report` on 200 photographs of 12 megapixels.

The targets are for peak memory and for the time spent outside the network. The photographs are made
from those in SOURCE: enlarged, given grain, and stored rotated with an EXIF tag, as by a phone.
"""

import itertools
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import click
import numpy as np
import psutil
from PIL import Image

from manifests.corruptions.known_answers import check_known_answers
from manifests.imaging.images import ORIENTATION_TAG
from manifests.imaging.viewing import read_photograph
from manifests.sources.photographs import find_photographs
from manifests.support.commands import EXISTING_FOLDER
from speed.measuring import Targets, Usage

COUNT = 200
WIDTH, HEIGHT = 4032, 3024
MODELS = ("dinov2-small-pascal", "dinov2-small-ccp")
# Runs the `evaluator` command, and writes the seconds spent in the network to the file `network`.
CLOCKED = """
import atexit, pathlib, time
from evaluator.cli import main
from human_parsers.models.adapter import Adapter

call, spent = Adapter.__call__, []
def clocked(*arguments):
    started = time.perf_counter()
    output = call(*arguments)
    spent.append(time.perf_counter() - started)
    return output
Adapter.__call__ = clocked
atexit.register(lambda: pathlib.Path("network").write_text(str(sum(spent))))
main()
"""


def write_photographs(source: Path, folder: Path) -> None:
    folder.mkdir()
    exif = Image.Exif()
    exif[ORIENTATION_TAG] = 6
    grain = np.random.default_rng(0).integers(-6, 7, (HEIGHT, WIDTH, 1), np.int16)
    samples = itertools.cycle(find_photographs(source))
    for number, sample in zip(range(COUNT), samples, strict=False):
        path = folder / f"IMG_{number:04}.JPG"
        turned = read_photograph(sample.image).transpose(Image.Transpose.ROTATE_90)
        # Each gets its own grain, since a build counts identical photographs once.
        pixels = (
            (np.array(turned.resize((WIDTH, HEIGHT))) + np.roll(grain, number))
            .clip(0, 255)
            .astype(np.uint8)
        )
        Image.fromarray(pixels).save(path, "JPEG", quality=92, exif=exif)


def watched(folder: Path, *arguments: str) -> Usage:
    """Run Python with the arguments, and return its time and its process tree's peak memory."""
    started = time.perf_counter()
    peak = 0
    process = psutil.Popen([sys.executable, *arguments], cwd=folder, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_info().rss for member in family))
        time.sleep(0.05)
    if process.returncode:
        sys.exit(process.returncode)
    return Usage(time.perf_counter() - started, peak / 1e6)


@click.command(help=__doc__)
@click.argument("source", type=EXISTING_FOLDER)
def main(source: Path) -> None:
    targets = Targets()
    check_known_answers()  # fills the cache of compiled kernels
    build = ["build", "photos", "--source=photos", "--out=b", "--container=on-demand"]
    commands = {
        "build": ["-m", "benchmark_builder", *build],
        "run": ["-c", CLOCKED, "run", "b", *(f"--model={name}" for name in MODELS), "--sample=2"],
        "report": ["-m", "evaluator", "report", "results", "--pictures=b", "--out=report.html"],
    }
    with tempfile.TemporaryDirectory() as name:
        write_photographs(source, Path(name, "photos"))
        usages = {step: watched(Path(name), *words) for step, words in commands.items()}
        network = float(Path(name, "network").read_text())
    for step, usage in usages.items():
        print(f"       {step}: {usage.seconds:.0f} s, {usage.megabytes:,.0f} MB")
    outside = sum(usage.seconds for usage in usages.values()) - network
    targets.at_most(f"seconds outside the network (which took {network:.0f} s)", outside, 120)
    targets.at_most("peak memory in MB", max(usage.megabytes for usage in usages.values()), 2000)
    targets.exit()


if __name__ == "__main__":
    main()
