"""The published parsers, against what their original code gives on weights made by formula."""

import runpy
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

import benchmark_builder
import evaluator
import human_parsers
from human_parsers.models.builtin import read_network
from human_parsers.parser import Parser
from human_parsers.weights.checkpoints import read_checkpoint
from tests.models import logits_of
from tests.support import DATA, NETWORKS, needs_shared, python, save

pytestmark = [needs_shared, pytest.mark.filterwarnings("ignore::manifests.InputWarning")]

SCALES = [0.5, 0.75, 1, 1.25, 1.5]
PAPER = {"geometry": "paper"}
FLIP = {"flip": True}
SIX_SCALES = FLIP | {"scales": [*SCALES, 1.75]}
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
    "hrnet-lip": (
        "HRNet (W48, InPlaceABN), 20 classes; stretch 473×473, RGB",
        {"hrnet-lip": {}, "hrnet-lip-flip": FLIP},
    ),
    "hrnet-ocr-lip": ("HRNet-OCR (W48", {"hrnet-ocr-lip": {}, "hrnet-ocr-lip-flip": FLIP}),
    "corrpm-lip": (
        "CorrPM (ResNet-101, InPlaceABN)",
        {"corrpm-lip": {}, "corrpm-lip-scored": PAPER},
    ),
    "mman-lip": (
        "MMAN",
        {"mman-lip": {}, "mman-lip-flip-scales": FLIP | {"scales": [0.75, 1, 1.25]}},
    ),
    "graphonomy-pascal": (
        "Graphonomy (Xception), 7 classes; native, BGR",
        {"graphonomy-pascal": {}, "graphonomy-pascal-flip-scales": SIX_SCALES},
    ),
    "graphonomy-universal": (
        "Graphonomy (Xception, universal), its 20 classes of cihp",
        {
            "graphonomy-universal-atr": {},
            "graphonomy-universal-atr-flip-scales": SIX_SCALES,
            "graphonomy-universal-pascal": {},
            "graphonomy-universal-pascal-flip": FLIP,
            "graphonomy-universal-pascal-flip-scales": SIX_SCALES,
        },
    ),
    "grapy-ml": (
        "Grapy-ML",
        {
            "grapy-ml-atr": {},
            "grapy-ml-atr-flip-scales": SIX_SCALES,
            "grapy-ml-pascal": {},
            "grapy-ml-pascal-flip-scales": SIX_SCALES,
        },
    ),
}
DATASETS = {"lip": "lip", "voc": "voc2012", "atr": "atr", "pascal": "pascal-person-part"}


def write_checkpoint(name, path):
    maker = runpy.run_path(NETWORKS / "make_checkpoint.py")
    torch.save(maker["make_checkpoint"](name), path, _use_new_zipfile_serialization=False)
    return maker["fixed_input"](name)


def heads_of(name, path, parser, inputs):
    """Return our outputs under the reference's names for them."""
    if name.startswith("grap"):  # their reference has every fourth pixel of the enlarged logits
        counts = {"logits": 7} if name == "graphonomy-pascal" else {"pascal": 7, "atr": 18}
        parsers = {head: Parser(parser.model.for_classes([n])) for head, n in counts.items()}
        return {head: logits_of(own, inputs)[..., ::4, ::4] for head, own in parsers.items()}
    if name.startswith("hrnet"):  # its reference is not enlarged
        network = parser.model.network
        found = []
        hook = (network.ocr or network.head).register_forward_hook(lambda *io: found.append(io[2]))
        logits_of(parser, inputs)
        hook.remove()
        return {"logits": found[0]}
    if name == "mman-lip":  # its reference is without the factor of 5
        return {"logits": logits_of(parser, inputs) / 5}
    if name == "corrpm-lip":
        return {"logits": logits_of(parser, inputs)}
    network = read_network(read_checkpoint(path)).network.eval()
    network.training = True  # gives the side heads too, and leaves every layer in eval mode
    with torch.no_grad():
        heads = network(inputs) | {"logits": logits_of(parser, inputs)}
    stored = np.load(NETWORKS / f"{name}.npz")
    assert set(heads) == {key.removesuffix("_stride") for key in stored if key.endswith("_stride")}
    return heads


def benchmark_of(case, masks, folder):
    """Build the clean images of a case's masks, with blank labels."""
    dataset = next(DATASETS[word] for word in case.split("-") if word in DATASETS)
    (folder / "val_images").mkdir(parents=True)
    for mask in masks:
        places = [mask.parent / "input", *(DATA / dataset).rglob("*[iI]mages")]
        image = next(file for place in places for file in place.glob(f"{mask.stem}.*"))
        shutil.copy(image, folder / "val_images")
        blank = np.zeros(np.asarray(Image.open(image)).shape[:2], np.uint8)
        save(folder / "val_segmentations" / mask.name, blank)
    (folder / "val_id.txt").write_text("\n".join(mask.stem for mask in masks))
    return benchmark_builder.build(
        dataset, source=folder, out=f"{folder}-C", corruptions=[], jobs=1
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_logits_and_masks_are_the_originals(name, tmp_path):
    path, reference = tmp_path / "model.pth", np.load(NETWORKS / f"{name}.npz")
    inputs, parser = write_checkpoint(name, path), human_parsers.load(path, device="cpu")
    assert CASES[name][0] in repr(parser)

    for head, values in heads_of(name, path, parser, inputs).items():
        step = int(reference[f"{head}_stride"])
        assert np.abs(values[0, :, ::step, ::step].numpy() - reference[head]).max() < 2e-3, head
    path.unlink()

    for case, options in CASES[name][1].items():
        masks, folder = sorted((NETWORKS / "masks" / case).glob("*.png")), tmp_path / case
        bench = benchmark_of(case, masks, folder)
        evaluator.run(bench, parser, save_predictions=folder / "masks", **options)
        least = 0.985 if name == "corrpm-lip" else 0.99  # the reference's own tolerances
        for mask in masks:
            ours = np.asarray(Image.open(folder / "masks" / "clean" / mask.name))
            assert (ours == np.asarray(Image.open(mask))).mean() >= least, mask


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
