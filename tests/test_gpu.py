"""What only a CUDA GPU can show. `make gpu-report` runs these."""

import json

import numpy as np
import pytest
import torch

import benchmark_builder
import evaluator
import heteraug
import human_parsers
from human_parsers.heads import PUBLISHED_HEADS
from manifests import InputError
from tests import models, published
from tests.models import logits_of
from tests.support import dinov2_or_skip, photo, write_split

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU"),
    pytest.mark.filterwarnings("ignore::manifests.InputWarning"),
]
DEVICE = "cuda"


def disagreement(first, second):
    """The share of the pixels by which two results' counts differ."""
    pairs = [
        (first.confusion(name).to_numpy(), second.confusion(name).to_numpy())
        for name in first.counts
    ]
    return sum(np.abs(a - b).sum() for a, b in pairs) / (2 * sum(a.sum() for a, _ in pairs))


@pytest.mark.parametrize("resize", ["letterbox", "stretch", "fit", "native"])
def test_the_counts_from_pinned_workers_are_the_cpus(bench, tmp_path, resize):
    lazy = benchmark_builder.convert(bench, container="on-demand", out=tmp_path / "b")
    network, settings = models.small(20), models.PLAIN | {"resize": resize, "size": 65, "mean": 128}
    options = {"preprocessing": settings, "flip": True, "scales": [0.75, 1], "corruptions": "fog"}
    on_gpu = evaluator.run(lazy, network, device=DEVICE, jobs=2, **options)
    assert disagreement(on_gpu, evaluator.run(bench, network, device="cpu", **options)) < 0.002


@pytest.mark.parametrize("name", PUBLISHED_HEADS)
@pytest.mark.parametrize(
    ("precision", "tolerance"), [("fp32", 1e-3), ("fp16", 0.03), ("bf16", 0.2)]
)
def test_our_folded_networks_give_the_cpus_logits(name, precision, tolerance, tmp_path):
    torch.manual_seed(0)
    config = models.config(name, 3, depth=50, width=0.125, size=65)
    models.save(config.build(), config, "abc", tmp_path / "model.safetensors")
    inputs = torch.randn(2, 3, 65, 65)
    expected = logits_of(human_parsers.load(tmp_path, device="cpu"), inputs)
    parser = human_parsers.load(tmp_path, device=DEVICE, precision=precision)
    assert (
        logits_of(parser, inputs).cpu() - expected
    ).abs().max() <= tolerance * expected.abs().max()


@pytest.mark.parametrize("case", published.CASES)
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-3), ("fp16", 0.05)])
def test_the_other_published_networks_give_the_cpus_logits(case, precision, tolerance, tmp_path):
    """The mean is judged, because one pixel of Grapy-ML may fall into another region."""
    path = tmp_path / "model.pth"
    torch.save(published.state_of(case), path)
    inputs = torch.randn(2, 3, 64, 64, generator=torch.Generator().manual_seed(0))
    expected = logits_of(human_parsers.load(path, device="cpu"), inputs)
    found = logits_of(human_parsers.load(path, device=DEVICE, precision=precision), inputs).cpu()
    path.unlink()
    assert (found - expected).abs().mean() <= tolerance * expected.std()


def test_a_fused_network_has_the_gradients_that_an_attack_needs(tmp_path):
    torch.manual_seed(0)
    config = models.config("schp", 3, width=0.125, size=65)
    models.save(config.build(), config, "abc", tmp_path / "model.safetensors")
    inputs = torch.randn(2, 3, 65, 65, device=DEVICE, requires_grad=True)
    gradients = []
    for precision in ("fp32", "fp16"):
        model = human_parsers.load(tmp_path, device=DEVICE, precision=precision).model
        with model.computing():
            gradients += torch.autograd.grad(model(inputs).sum(), inputs)
    assert torch.cosine_similarity(*(g.flatten() for g in gradients), dim=0) > 0.98


def test_a_compiled_network_gives_the_same_logits(tmp_path):
    torch.manual_seed(0)
    config = models.config("schp", 3, width=0.125, size=65)
    models.save(config.build(), config, "abc", tmp_path / "model.safetensors")
    inputs = torch.randn(2, 3, 65, 65)
    expected = logits_of(human_parsers.load(tmp_path, device="cpu"), inputs)
    parser = human_parsers.load(tmp_path, device=DEVICE, precision="fp16", compile=True)
    assert (logits_of(parser, inputs).cpu() - expected).abs().max() <= 0.03 * expected.abs().max()


def test_a_nan_in_the_backbone_is_refused(bench, tmp_path):
    config = models.config("schp", 20, width=0.125)
    network = config.build()
    next(network.backbone.parameters()).data[0] = torch.nan
    models.save(network, config, bench.classes, tmp_path / "model.safetensors")
    with pytest.raises(InputError, match="NaN"):
        evaluator.run(bench, tmp_path, device=DEVICE, corruptions=[])


def test_a_shipped_parsers_sample_and_measures_are_the_cpus(tmp_path):
    dinov2_or_skip()
    ids = [f"{number}" for number in range(4)]
    names = {"images": "JPEGImages", "labels": "SegmentationPart", "listing": "list/val_id.txt"}
    source = write_split(tmp_path / "source", ids, **names, classes=7)
    bench = benchmark_builder.build("pascal-person-part", source=source, out=tmp_path / "b")
    options = {"sample": 2, "measures": ["confidence", "boundary"]}
    on_gpu = evaluator.run(bench, "dinov2-small-pascal", device=DEVICE, **options)
    on_cpu = evaluator.run(bench, "dinov2-small-pascal", device="cpu", **options)
    assert disagreement(on_gpu, on_cpu) < 0.002
    keys = ["ece", "auroc", "boundary_miou"]
    expected = on_cpu.metrics().loc["clean", keys].tolist()
    assert on_gpu.metrics().loc["clean", keys].tolist() == pytest.approx(expected, abs=0.3)


@pytest.mark.parametrize("kind", ["pgd", "segpgd", "cospgd"])
def test_an_attack_lowers_the_score(bench, kind):
    options = {"preprocessing": models.PLAIN, "corruptions": [], "attack": kind, "iterations": [5]}
    result = evaluator.run(bench, models.redness(), device=DEVICE, **options)
    (attacked,) = result.attacks.values()
    assert attacked.confusion.trace() < result.counts["clean"].confusion.trace()


@pytest.mark.parametrize("online", [False, True])
@pytest.mark.parametrize("method", ["norm", "tent=0.5"])
def test_an_adapting_network_gives_the_cpus_counts(bench, method, online):
    torch.manual_seed(0)
    network, settings = models.small(20), models.PLAIN | {"mean": 128, "std": 64}
    settings |= {"resize": "stretch", "size": 33}
    options = {"preprocessing": settings, "corruptions": "fog", "adapt": method, "online": online}
    on_gpu = evaluator.run(bench, network, device=DEVICE, **options)
    assert disagreement(on_gpu, evaluator.run(bench, network, device="cpu", **options)) < 0.002


def test_a_fine_tuning_learns_from_its_teacher(bench, tmp_path):
    torch.manual_seed(0)
    config = models.config("schp", 20, width=0.125, size=65)
    settings = config.head.PREPROCESSING.model_copy(update={"size": (65, 65)})
    network = config.build()
    network.get_parameter("fusion.out.bias").data[3] = 1  # the teacher then prefers one class
    models.save(network, config, bench.classes, tmp_path / "model.safetensors", settings)
    source = write_split(tmp_path / "source", "abcd", first_seed=50) / "val_images"
    recipe = {"steps": 30, "batch_size": 4, "optimizer.learning_rate": 1e-3}
    options = {"train_on": "low_light", "set": recipe, "device": DEVICE, "jobs": 1}
    tuned = heteraug.finetune(tmp_path, source=source, out=tmp_path / "run", **options)
    log = [json.loads(line) for line in (tuned.folder / "metrics.jsonl").read_text().splitlines()]
    assert log[-1]["teacher"] < log[0]["teacher"]
    assert human_parsers.load(tuned.folder, device=DEVICE)(photo()).shape == photo().shape[:2]


@pytest.mark.parametrize("kind", [heteraug.HeterAug, heteraug.Prime, heteraug.FourierWaves])
def test_the_augmentations_give_the_cpus_pixels(kind):
    images = (
        torch.tensor(np.stack([photo(seed=seed) for seed in range(8)])).permute(0, 3, 1, 2) / 255
    )
    found = kind(mean=0, std=1)(images.to(DEVICE)).cpu()
    assert (found - kind(mean=0, std=1)(images)).abs().mean() < 0.01


@pytest.mark.parametrize("precision", ["auto", "fp16"])
def test_a_training_learns_through_a_cycle(tmp_path, precision):
    names = {"images": "train_images", "labels": "train_segmentations", "listing": "train_id.txt"}
    source = write_split(tmp_path / "source", "abcd", **names)
    network = {"depth": 18, "head_width": 0.125, "pretrained": ""}
    settings = {
        "network": network,
        "preprocessing.size": 65,
        "batch_size": 4,
        "steps": 30,
        "precision": precision,
    }
    settings |= {"schedule.shrink_from": 150, "augment.prime": 0.5, "augment.waves": 0.5}
    model = heteraug.train(
        "schp-lip-heteraug", source=source, out=tmp_path / "run", set=settings, device=DEVICE
    )
    log = [json.loads(line) for line in model.with_name("metrics.jsonl").read_text().splitlines()]
    assert "kl_logits" in log[-1]
    assert log[18]["loss"] < log[0]["loss"]
