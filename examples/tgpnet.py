"""Prepare a benchmark's images for TGPNet's Caffe code, and convert its output into masks.

The masks can then be scored with `evaluator score`. TGPNet's authors do both steps in MATLAB. All
conditions go through Caffe in one run, under image names such as `fog_3@ID`.
"""

from pathlib import Path

import click
import numpy as np
import scipy.io
from PIL import Image

from manifests import InputError, open_benchmark
from manifests.support.commands import EXISTING_FOLDER, OUTPUT_FOLDER, plain_messages

HEIGHT, WIDTH = 300, 200  # the network pads this to 321 × 321, at the bottom and on the right
SEPARATOR = "@"
MAT_ENDING = "_blob_0.mat"


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@click.argument("benchmark", type=EXISTING_FOLDER)
@click.argument("out", type=OUTPUT_FOLDER)
def inputs(benchmark: Path, out: Path) -> None:
    """Write every image at TGPNet's size into OUT, with the lists test.txt and test_id.txt."""
    with plain_messages():
        opened = open_benchmark(benchmark)
        out.mkdir(parents=True, exist_ok=True)
        names = []
        for condition in opened.conditions:
            for image_id in opened.ids:
                names.append(f"{condition.name}{SEPARATOR}{image_id}")
                image = Image.fromarray(opened.image(image_id, condition))
                # Like MATLAB's imresize, this filter is bicubic and antialiased.
                image.resize((WIDTH, HEIGHT), Image.Resampling.BICUBIC).save(
                    out / f"{names[-1]}.png"
                )
        (out / "test.txt").write_text("".join(f"/{name}.png\n" for name in names))
        (out / "test_id.txt").write_text("".join(f"{name}\n" for name in names))


@main.command()
@click.argument("features", type=EXISTING_FOLDER)
@click.argument("out", type=OUTPUT_FOLDER)
def masks(features: Path, out: Path) -> None:
    """Turn the .mat files that TGPNet wrote in FEATURES into prediction folders in OUT."""
    with plain_messages():
        files = sorted(features.glob(f"*{SEPARATOR}*{MAT_ENDING}"))
        if not files:
            raise InputError(f"{features} holds no file named CONDITION{SEPARATOR}ID{MAT_ENDING}.")
        for file in files:
            condition, _, image_id = file.name.removesuffix(MAT_ENDING).partition(SEPARATOR)
            stored = scipy.io.loadmat(file)["data"].squeeze()  # its axes are (width, height)
            if stored.ndim != 2:
                raise InputError(
                    f"{file} holds class scores, not class ids. Save the blob final_mask instead."
                )
            (out / condition).mkdir(parents=True, exist_ok=True)
            mask = stored.T[:HEIGHT, :WIDTH].astype(np.uint8)
            Image.fromarray(mask).save(out / condition / f"{image_id}.png")


if __name__ == "__main__":
    main()
