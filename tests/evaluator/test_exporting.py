"""An exported file needs no settings, and gives the original's masks."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn

import benchmark_builder
import evaluator
import heteraug
import human_parsers
from evaluator.cli import main
from manifests import InputError
from tests import models
from tests.support import ROOT, dinov2_or_skip, invoke, photo, same_counts, save

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

INPUT = {"resize": "stretch", "size": 32, "channels": "rgb", "mean": 0.5, "std": 0.25}


@pytest.fixture
def photos(tmp_path):
    for seed in range(6):
        save(tmp_path / f"photos/{seed}.jpg", photo(seed=seed))
    return tmp_path / "photos"


def agreement(first, second, image=None):
    image = photo(50, 41, seed=20) if image is None else image
    assert len(np.unique(second(image))) > 1
    return (first(image) == second(image)).mean()


def test_our_checkpoint_scores_the_same_as_onnx_with_no_settings(bench, tmp_path):
    torch.manual_seed(0)
    config = models.config("schp", 20, width=1 / 16, size=33)
    network = config.build()
    for _ in range(30):
        network(torch.randn(2, 3, 33, 33))  # gives the norms fitting statistics
    settings = config.head.PREPROCESSING.model_copy(update={"size": (33, 33)})
    model, out = tmp_path / "m.safetensors", tmp_path / "m.onnx"
    models.save(network, config, bench.classes, model, settings)
    said = invoke(main, "export", model, "--out", out).stdout
    assert "100.00% of the pixels of test patterns" in said
    assert "ms for an image" in said
    exported = human_parsers.load(out)
    assert exported.model.class_names == bench.classes
    assert agreement(exported, human_parsers.load(model)) > 0.999
    assert same_counts(*(evaluator.run(bench, m, corruptions=[], flip=True) for m in (out, model)))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.onnx", "m.safetensors"]
    assert str(ROOT).encode() not in out.read_bytes()
    onnx.checker.check_model(out)
    with pytest.raises(InputError, match="exists"):
        evaluator.export(model, out=out)
    with pytest.raises(InputError, match="ONNX file already"):
        evaluator.export(out, out=tmp_path / "again.onnx")


def test_a_model_of_any_size_keeps_its_sides_free_and_its_postprocess(tmp_path):
    (tmp_path / "post.py").write_text("def last(output):\n    return output[0][1]\n")
    settings = models.PLAIN | {"postprocess": f"{tmp_path}/post.py:last"}
    evaluator.export(models.TwoHeads(), out=tmp_path / "m.onnx", preprocessing=settings)
    (tmp_path / "post.py").unlink()
    assert agreement(human_parsers.load(tmp_path / "m.onnx"), models.by_redness) == 1


def test_no_local_path_is_left_in_a_subgraph(tmp_path):
    class Branching(nn.Conv2d):
        def forward(self, images):
            scores = super().forward(images)
            return torch.cond(images.sum() > 0, lambda x: x + 1, lambda x: x - 1, (scores,))

    evaluator.export(Branching(3, 4, 1), out=tmp_path / "m.onnx", preprocessing=INPUT)
    assert b".py" not in (tmp_path / "m.onnx").read_bytes()


def test_a_torchscript_file_is_exported(tmp_path):
    torch.jit.trace(models.redness(), torch.zeros(1, 3, 8, 8)).save(tmp_path / "m.pt")
    evaluator.export(tmp_path / "m.pt", out=tmp_path / "m.onnx", preprocessing=models.PLAIN)
    assert agreement(human_parsers.load(tmp_path / "m.onnx"), models.by_redness) == 1


def test_a_convolutional_network_is_calibrated_on_photographs(photos, tmp_path):
    torch.manual_seed(0)
    network = nn.Sequential(nn.Conv2d(3, 32, 3, padding=1), nn.ReLU(), nn.Conv2d(32, 4, 1))
    options = {"out": tmp_path / "m.onnx", "int8": True, "preprocessing": INPUT}
    with pytest.raises(InputError, match="--photos"):
        evaluator.export(network, **options)
    found = evaluator.export(network, photos=photos, **options)
    exported = human_parsers.load(found.file)
    assert (exported.model.precision, found.checked_on) == ("int8", "2 photographs")
    assert 0.9 < agreement(exported, human_parsers.load(network, preprocessing=INPUT)) < 1


def test_a_tuned_model_is_not_calibrated_on_the_benchmarks_photographs(tmp_path):
    for seed in range(6, 12):
        save(tmp_path / f"training/{seed:02}.jpg", photo(seed=seed))
    for seed in range(12):
        save(tmp_path / f"all/{seed:02}.jpg", photo(seed=seed))
    bench = benchmark_builder.build(
        "photos", source=tmp_path / "all", out=tmp_path / "b", limit=6, container="on-demand"
    )
    torch.manual_seed(0)
    config = models.config("schp", 4, width=1 / 16, size=33)
    settings = config.head.PREPROCESSING.model_copy(update={"size": (33, 33)})
    models.save(config.build(), config, "abcd", tmp_path / "m.safetensors", settings)
    tuned = heteraug.finetune(
        tmp_path / "m.safetensors",
        source=tmp_path / "all",
        benchmark=bench,
        out=tmp_path / "run",
        set={"steps": 1, "batch_size": 2, "evaluation.sample": 1},
        jobs=0,
    ).folder
    mixed, separate = (
        evaluator.export(tuned, out=tmp_path / f"{name}.onnx", int8=True, photos=tmp_path / name)
        for name in ("all", "training")
    )
    assert mixed.checked_on == separate.checked_on == "2 photographs"
    assert mixed.file.read_bytes() == separate.file.read_bytes()


def test_a_segformer_is_exported_with_its_processors_settings(bench, tmp_path):
    from tests.human_parsers.models.test_hugging_face import saved, segformer

    folder = saved(segformer(bench.classes), tmp_path / "segformer")
    evaluator.export(folder, out=tmp_path / "m.onnx")
    assert agreement(*map(human_parsers.load, (tmp_path / "m.onnx", folder))) > 0.99


def test_a_shipped_parser_is_quantised_and_runs_in_plain_onnxruntime(tmp_path):
    dinov2_or_skip()
    out = tmp_path / "m.onnx"
    evaluator.export("dinov2-small-ccp", out=out, int8=True, set={"size": 56})
    assert out.stat().st_size < 30e6
    model = human_parsers.load(out).model
    assert (model.precision, model.card.tuned_from) == ("int8", "dinov2-small-ccp")
    assert "DINOv2" in model.card.extra_data
    inputs = torch.randn(1, 3, 56, 56, generator=torch.Generator().manual_seed(0))
    (logits,) = onnxruntime.InferenceSession(out).run(["logits"], {"pixel_values": inputs.numpy()})
    expected = models.logits_of(human_parsers.load("dinov2-small-ccp"), inputs).numpy()
    assert np.corrcoef(logits.ravel(), expected.ravel())[0, 1] > 0.95


def test_a_graph_that_computes_something_else_is_not_written(tmp_path):
    class Counting(nn.Conv2d):
        calls = 0

        def forward(self, images):
            Counting.calls += 1
            return super().forward(images) * Counting.calls

    with pytest.raises(InputError, match="no file was written"):
        evaluator.export(Counting(3, 4, 1), out=tmp_path / "m.onnx", preprocessing=INPUT)
    assert not (tmp_path / "m.onnx").exists()
