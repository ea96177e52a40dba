"""Time the benchmark builder against its peer, imagecorruptions-imaug 1.1.5, on one core each."""

import itertools
import json
import statistics
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import click
import numpy as np
from PIL import Image

from benchmark_builder import build, corrupt
from manifests.conditions import CORRUPTIONS, IMAGENET_C_EXTRAS, SEVERITIES, Condition
from manifests.imaging.jpeg import encode_jpeg
from manifests.sources.splits import Example
from manifests.support.commands import EXISTING_FILE, EXISTING_FOLDER
from manifests.support.console import logger
from manifests.support.hashes import sha256
from speed.measuring import Targets, median_ratio, one_core, seconds
from speed.sources import lip_samples

JPEG = "jpeg_compression"
ROUNDS = 3
EVERY_FOR_EXTRAS = 10  # time the extras on every tenth image, because the peer's zoom blur is slow


def peer_seconds(
    python: Path, examples: list[Example], names: Sequence[str], scratch: Path
) -> Counter[str]:
    script = [python, Path(__file__).with_name("peer.py"), tempfile.mkdtemp(dir=scratch)]
    words = [*script, ",".join(names), *(example.image for example in examples)]
    return Counter(json.loads(subprocess.check_output(list(map(str, words)))))


def kernels_and_floor(examples: list[Example], names: Sequence[str], out: Path) -> Counter[str]:
    """Return the seconds spent in each corruption, and under `floor` those spent on output.

    The floor is the work that any builder must do: JPEG encoding, hashing and writing.
    """
    spent = Counter[str]()
    for example in examples:
        image = np.array(Image.open(example.image).convert("RGB"))
        for condition in itertools.starmap(Condition, itertools.product(names, SEVERITIES)):
            started = time.perf_counter()
            pixels = corrupt(image, *condition, image_id=example.id)
            corrupted = time.perf_counter()
            data = encode_jpeg(pixels, 95)
            sha256(data)
            (out / f"{example.id}_{condition}.jpg").write_bytes(data)
            spent[condition.corruption] += corrupted - started
            spent["floor"] += time.perf_counter() - corrupted
    return spent


@click.command(help=__doc__)
@click.argument("source", type=EXISTING_FOLDER)
@click.option(
    "--peer", type=EXISTING_FILE, required=True, help="A Python that has imagecorruptions-imaug."
)
@click.option("--limit", default=200, help="Images of LIP to use.")
def main(source: Path, peer: Path, limit: int) -> None:
    examples, targets, logger.disabled = lip_samples(source, limit), Targets(), True
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)

        def built(jobs: int) -> float:
            """Time one build. Its files are kept, because deleting them slows the next timing."""
            out = tempfile.mkdtemp(dir=scratch)
            return seconds(partial(build, "lip", source=source, out=out, limit=limit, jobs=jobs))

        built(2)  # compiles the kernels, and starts the workers
        ours, theirs, one, two = Counter[str](), Counter[str](), [], []
        for turn in range(ROUNDS):  # alternate, so that drift in the machine's speed affects both
            part = examples[turn::ROUNDS]
            two.append(built(2))
            with one_core():
                one.append(built(1))
                theirs.update(peer_seconds(peer, part, CORRUPTIONS, scratch))
                ours.update(
                    kernels_and_floor(part, CORRUPTIONS, Path(tempfile.mkdtemp(dir=scratch)))
                )
        ours["build"] = statistics.mean(one)
        our_extras, their_extras = Counter[str](), Counter[str]()
        with one_core():
            kernels_and_floor(examples[:1], IMAGENET_C_EXTRAS, scratch)  # compiles their kernels
            for turn in range(ROUNDS):
                few = examples[turn::EVERY_FOR_EXTRAS]
                our_extras.update(kernels_and_floor(few, IMAGENET_C_EXTRAS, scratch))
                their_extras.update(peer_seconds(peer, few, IMAGENET_C_EXTRAS, scratch))

    kernels = [name for name in CORRUPTIONS if name != JPEG]
    for spent in (ours, theirs):
        spent["kernels"] = sum(spent[name] for name in kernels)
    per_image = 1000 / len(examples)
    print(
        f"{len(examples)} images; ms per image for five severities\n{'':18}{'ours':>8}{'peer':>9}"
    )
    for name in (*CORRUPTIONS, "kernels", "build"):
        we, they = ours[name] * per_image, theirs[name] * per_image
        print(f"{name:18}{we:8.2f}{they:9.1f}{they / we:8.1f}×")
    above = ours["build"] / ours["floor"]
    print(f"{'floor':18}{ours['floor'] * per_image:8.2f}; the build takes {above:.2f}× that")
    targets.at_least(
        "speed-up of all kernels over the peer", theirs["kernels"] / ours["kernels"], 20
    )
    targets.at_least(
        "smallest speed-up of any kernel", min(theirs[n] / ours[n] for n in kernels), 3
    )
    for name in IMAGENET_C_EXTRAS:
        targets.at_least(
            f"speed-up of {name} over the peer", their_extras[name] / our_extras[name], 3
        )
    targets.at_least(
        "speed-up of the whole build over the peer", theirs["build"] / ours["build"], 10
    )
    targets.at_least("speed-up of two workers over one", median_ratio(one, two), 1.7)
    targets.exit()


if __name__ == "__main__":
    main()
