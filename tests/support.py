"""Small datasets, and ways to run the commands."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"
DATA, NETWORKS = SHARED / "data", SHARED / "reference" / "networks"
needs_shared = pytest.mark.skipif(
    not DATA.is_dir(), reason="the real data is not beside the checkout"
)


def dinov2_or_skip(name="dinov2-small"):
    """The published weights' file."""
    from human_parsers.backbones import Dinov2Backbone
    from manifests import InputError

    try:
        return Dinov2Backbone(name=name).download.checked_file()
    except InputError as error:
        if "could not be fetched" not in str(error):
            raise
        pytest.skip(str(error))


def photo(height=36, width=44, seed=0):
    """Smooth colour with some grain."""
    random = np.random.RandomState(seed)
    coarse = Image.fromarray(random.randint(0, 256, (5, 5, 3), np.uint8))
    smooth = np.asarray(coarse.resize((width, height), Image.Resampling.BICUBIC), int)
    return np.clip(smooth + random.randint(-12, 13, smooth.shape), 0, 255).astype(np.uint8)


def patches(height=36, width=44, classes=20, seed=0):
    """A label in which every class has some patches."""
    cells = np.random.RandomState(seed).permutation(np.arange(36) % classes).reshape(6, 6)
    return cells[np.arange(height) * 6 // height][:, np.arange(width) * 6 // width].astype(np.uint8)


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path, **options)
    return path


def write_split(
    root,
    ids,
    *,
    images="val_images",
    labels="val_segmentations",
    listing="val_id.txt",
    classes=20,
    first_seed=0,
):
    for index, image_id in enumerate(ids, first_seed):
        height, width = 36 + index % 3, 44 - index % 4
        save(root / images / f"{image_id}.jpg", photo(height, width, index))
        save(root / labels / f"{image_id}.png", patches(height, width, classes, index))
    if listing:
        (root / listing).parent.mkdir(parents=True, exist_ok=True)
        (root / listing).write_text("".join(f"{image_id}\n" for image_id in ids))
    return root


def write_predictions(benchmark, root, predict=None, conditions=("clean",), *, stamp=True):
    """`predict(label, condition, index)` gives each mask; by default, the label itself."""
    for condition in conditions:
        for index, image_id in enumerate(benchmark.ids):
            label = benchmark.label(image_id)
            mask = predict(label, str(condition), index) if predict else label
            save(root / str(condition) / f"{image_id}.png", mask)
    if stamp:
        (root / "submission.toml").write_text(f'benchmark = "{benchmark.id}"\n')
    return root


def invoke(main, *arguments):
    """Run a command in this process. A traceback is an error."""
    return CliRunner().invoke(
        main, [str(argument) for argument in arguments], catch_exceptions=False
    )


def report_json(*arguments):
    from evaluator.cli import main

    return json.loads(invoke(main, "report", *arguments, "--format", "json").stdout)["results"]


def python(*arguments, env=None, check=True, **options):
    command = [sys.executable, *map(str, arguments)]
    options.setdefault("cwd", ROOT)
    done = subprocess.run(
        command, env=os.environ | (env or {}), capture_output=True, text=True, **options
    )
    assert not check or done.returncode == 0, done.stderr
    return done


TIMM_SETUP = """
import sys, torch
sys.path.append(sys.prefix + "/timm")
try:
    import torchvision
except RuntimeError:  # its compiled operators are for another build of torch, and timm needs none
    for name in [name for name in sys.modules if name.startswith("torchvision")]:
        del sys.modules[name]
    for name in ("nms", "qnms"):
        torch.library.define(f"torchvision::{name}", "(Tensor a, Tensor b, float c) -> Tensor")
"""


def same_counts(first, second):
    pairs = ((first.counts[name], second.counts[name]) for name in first.counts)
    return list(first.counts) == list(second.counts) and all(
        all(map(np.array_equal, *pair)) for pair in pairs
    )


def torchrun(*arguments):
    """Two ranks on loopback."""
    launch = ["--nproc-per-node=2", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    launch += ["--local-addr=127.0.0.1", "--rdzv-conf=is_host=1"]
    loopback = {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    return python("-m", "torch.distributed.run", *launch, *arguments, env=loopback, timeout=240)
