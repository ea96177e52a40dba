"""The published parsers, against what their original code gives on weights made by formula."""

import runpy

import numpy as np
import pytest
import torch
from PIL import Image

import benchmark_builder
import evaluator
import human_parsers
from human_parsers.models.ours import read_network
from human_parsers.weights.checkpoints import read_checkpoint
from tests.models import logits_of
from tests.support import DATA, NETWORKS, needs_shared, python

pytestmark = [needs_shared, pytest.mark.filterwarnings("ignore::manifests.InputWarning")]

SCALES = [0.5, 0.75, 1, 1.25, 1.5]
PAPER = {"geometry": "paper"}
# By checkpoint: how it is recognised, and the settings of each set of reference masks.
CASES = {
    "schp-lip": (
        "SCHP (ResNet-101, InPlaceABN), 20 classes; letterbox 473×473, BGR",
        {
            "schp-lip": {},
            "schp-lip-scored": PAPER,
            "schp-lip-flip": {"flip": True},
            "schp-lip-flip-scales": {"flip": True, "scales": SCALES},
        },
    ),
    "schp-atr": ("18 classes; letterbox 512×512", {}),
    "schp-pascal": ("7 classes; letterbox 512×512", {}),
    "ce2p-lip": ("letterbox-ce2p 384×384", {"ce2p-lip": {}, "ce2p-lip-scored": PAPER}),
    "pgecnet-lip": ("PGECNet", {"pgecnet-lip-flip": {"flip": True}}),
    "deeplabv3plus-voc": ("DeepLabv3+ (ResNet-101), 21 classes", {"deeplabv3plus-voc": {}}),
    "pspnet-voc": ("PSPNet", {}),
}


def write_checkpoint(name, path):
    maker = runpy.run_path(NETWORKS / "make_checkpoint.py")
    torch.save(maker["make_checkpoint"](name), path, _use_new_zipfile_serialization=False)
    return maker["fixed_input"](name)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_logits_and_masks_are_the_originals(name, tmp_path):
    path, reference = tmp_path / "model.pth", np.load(NETWORKS / f"{name}.npz")
    inputs, parser = write_checkpoint(name, path), human_parsers.load(path, device="cpu")
    assert CASES[name][0] in repr(parser)

    network = read_network(read_checkpoint(path)).network.eval()
    path.unlink()
    network.training = True  # gives the side heads too, and leaves every layer in eval mode
    with torch.no_grad():
        heads = network(inputs) | {"logits": logits_of(parser, inputs)}
    assert set(heads) == {
        key.removesuffix("_stride") for key in reference if key.endswith("_stride")
    }
    for head, values in heads.items():
        step = int(reference[f"{head}_stride"])
        assert np.abs(values[0, :, ::step, ::step].numpy() - reference[head]).max() < 2e-3, head

    dataset = "voc2012" if name.endswith("voc") else "lip"
    for case, options in CASES[name][1].items():
        masks, folder = sorted((NETWORKS / "masks" / case).iterdir()), tmp_path / case
        (tmp_path / "ids.txt").write_text("\n".join(mask.stem for mask in masks))
        bench = benchmark_builder.build(
            dataset,
            source=DATA / dataset,
            ids=tmp_path / "ids.txt",
            out=folder / "bench",
            corruptions=[],
            jobs=1,
        )
        evaluator.run(bench, parser, save_predictions=folder / "masks", **options)
        for mask in masks:
            ours = np.asarray(Image.open(folder / "masks" / "clean" / mask.name))
            assert (ours == np.asarray(Image.open(mask))).mean() >= 0.99, mask


@pytest.mark.slow
def test_baselines_prints_each_checkpoint_beside_its_published_score(source, tmp_path):
    weights = tmp_path / "weights"
    weights.mkdir()
    write_checkpoint("ce2p-lip", weights / "LIP_epoch_149.pth")
    (weights / "broken.pth").write_text("not weights")
    benchmark_builder.build("lip", source=source, out=tmp_path / "LIP-C", limit=1, corruptions=[])
    done = python(
        "-m", "examples.baselines", weights, "--benchmarks", tmp_path, "--out", tmp_path / "out"
    )
    result = evaluator.read_result(tmp_path / "out" / "LIP-C" / "LIP_epoch_149.h5")
    assert result.provenance.test_settings == "single scale, flip, the paper's geometry"
    assert result.headline in done.stdout
    assert "53.88" in done.stdout
    assert "Skipped" in done.stderr
    assert "1 of 81 conditions" in done.stdout
