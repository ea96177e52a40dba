"""Each way of giving a model, and each way in which a checkpoint is saved or spoilt."""

import argparse
import json
import os
import pickle

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image

import human_parsers
from human_parsers.heads import PUBLISHED_HEADS
from human_parsers.models import published
from human_parsers.networks.published_names import KEY_NAMES, resnet_names
from manifests import InputError, InputWarning
from tests import models
from tests.models import logits_of
from tests.support import photo

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

IMAGE, EXAMPLE = photo(), (torch.zeros(2, 3, 36, 44),)
INPUTS = torch.rand(1, 3, 33, 33, generator=torch.Generator().manual_seed(0))
EXPORTS = {
    "model.pt": lambda network, path: torch.jit.trace(network, EXAMPLE).save(path),
    "model.pt2": lambda network, path: torch.export.save(
        torch.export.export(network, EXAMPLE), path
    ),
    "model.onnx": lambda network, path: torch.onnx.export(
        network, EXAMPLE, path, external_data=False
    ),
}


@pytest.mark.parametrize("name", EXPORTS)
def test_an_exported_file_gives_its_networks_answer(name, tmp_path):
    EXPORTS[name](models.redness().eval(), tmp_path / name)
    parser = human_parsers.load(tmp_path / name, preprocessing=models.PLAIN)
    assert (parser(IMAGE) == models.by_redness(IMAGE)).all()
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:300])
    with pytest.raises(InputError, match=name):
        human_parsers.load(tmp_path / name, preprocessing=models.PLAIN)


def test_a_factory_takes_its_weights_and_a_toml_its_preprocessing(tmp_path):
    reversed_classes = {f"module.{k}": v.flip(0) for k, v in models.redness().state_dict().items()}
    torch.save(reversed_classes, tmp_path / "w.pth")
    lines = (f"{k} = {json.dumps(v)}\r\n" for k, v in (models.PLAIN | {"channels": "bgr"}).items())
    (tmp_path / "p.toml").write_text("".join(lines), encoding="utf-8-sig")
    parser = human_parsers.load(
        f"{models.__file__}:redness", weights=tmp_path / "w.pth", preprocessing=tmp_path / "p.toml"
    )
    assert (parser(IMAGE) == 19 - models.by_redness(IMAGE[..., ::-1])).all()


def test_nothing_that_could_cost_accuracy_is_guessed():
    with pytest.raises(InputError, match=r"(?s)resize.*channels.*mean.*std"):
        human_parsers.load(models.redness())
    with pytest.raises(InputError, match="pixel_range = 255"):
        human_parsers.load(
            models.redness(), preprocessing=models.PLAIN | {"pixel_range": 1, "mean": 104}
        )
    with pytest.raises(InputError, match=r"output = \[0, 1\]"):
        human_parsers.load(models.TwoHeads(), preprocessing=models.PLAIN)(IMAGE)
    parser = human_parsers.load(models.TwoHeads(), preprocessing=models.PLAIN | {"output": [0, -1]})
    assert (parser(IMAGE) == models.by_redness(IMAGE)).all()


def test_a_class_map_merges_classes():
    settings = models.PLAIN | {"class_map": [index % 7 for index in range(20)]}
    parser = human_parsers.load(models.redness(), preprocessing=settings)
    assert (parser(IMAGE) == models.by_redness(IMAGE) % 7).all()


@pytest.mark.slow
def test_a_hugging_face_segformer_gives_what_transformers_gives(tmp_path):
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_sizes": [8] * 4, "depths": [1] * 4, "num_attention_heads": [1] * 4}
    config = transformers.SegformerConfig(
        num_labels=18, decoder_hidden_size=8, initializer_range=0.5, **sizes
    )
    network = transformers.SegformerForSemanticSegmentation(config).eval()
    network.save_pretrained(tmp_path)
    mean, std = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
    processor = {"size": 64, "resample": 2, "image_mean": mean, "image_std": std}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(processor))
    image = photo(128, 32)
    resized = Image.fromarray(image).resize((64, 64), 2)
    pixels = (np.asarray(resized) / 255 - mean) / std
    logits = network(torch.tensor(pixels).permute(2, 0, 1)[None].float()).logits
    expected = (
        torch.nn.functional.interpolate(logits, (128, 32), mode="bilinear")[0].argmax(0).numpy()
    )
    assert len(np.unique(expected)) > 2
    assert (human_parsers.load(tmp_path)(image) == expected).mean() > 0.999

    network.segformer.save_pretrained(tmp_path)
    with pytest.raises(InputError, match="not a trained segmentation model"):
        human_parsers.load(tmp_path)
    remote = {"model_type": "mine", "auto_map": {"AutoConfig": "code.Mine"}}
    (tmp_path / "config.json").write_text(json.dumps(remote))
    (tmp_path / "code.py").write_text("raise SystemExit('it ran')")
    with pytest.raises(InputError, match="custom code"):
        human_parsers.load(tmp_path)


@pytest.fixture(scope="module")
def schp():
    """A ResNet-18 SCHP with some negative scales, and its tensors under the original's names."""
    torch.manual_seed(0)
    network = models.config("schp", 20).build().eval()
    network.get_submodule("fusion.body.norm").weight.data[::2] = -1
    names = dict(resnet_names(network.backbone, {}, "backbone.")) | KEY_NAMES["schp"].head_names
    keys = (key.rpartition(".") for key in network.state_dict())
    return network, {f"{names[a]}.{b}": network.state_dict()[f"{a}.{b}"] for a, _, b in keys}


def saved_on_cuda(state, path):
    torch.save(state, path, _use_new_zipfile_serialization=False)
    on_cpu, on_cuda = (pickle.dumps(name, 2)[2:-3] for name in ("cpu", "cuda:3"))
    assert on_cpu in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(on_cpu, on_cuda, 1))


EXTRAS = {"epoch": np.int64(3), "best": np.float64(0.5), "args": argparse.Namespace(lr=1)}
SAVERS = {
    "bare": torch.save,
    "wrapped, with extras": lambda state, path: torch.save(
        {"state_dict": {f"module.{k}": v for k, v in state.items()}, **EXTRAS}, path
    ),
    "legacy, on CUDA": saved_on_cuda,
    "safetensors": safetensors.torch.save_file,
}


@pytest.mark.parametrize("form", SAVERS)
def test_every_form_loads_with_batch_norms_signs_and_no_part_of_it_does(schp, tmp_path, form):
    (network, state), path = schp, tmp_path / "model.pth"
    SAVERS[form](state, path)
    assert torch.allclose(
        logits_of(human_parsers.load(path), INPUTS), network(INPUTS)["logits"], atol=1e-4
    )
    for size in (path.stat().st_size // 2, 500, 0):
        os.truncate(path, size)
        with pytest.raises(InputError, match="truncated"):
            human_parsers.load(path)


def test_inplace_abn_scales_lose_their_sign(schp, tmp_path):
    state = {key: value for key, value in schp[1].items() if "batches" not in key}
    scale = published.load_published(state, "").network.fusion.body.norm.weight
    assert torch.equal(scale, torch.full_like(scale, 1 + 1e-5))

    own = models.small(20)
    own[1].weight.data[0] = -1
    torch.save(
        {k: v for k, v in own.state_dict().items() if "batches" not in k}, tmp_path / "w.pth"
    )
    with pytest.warns(InputWarning, match="InPlaceABN"):
        human_parsers.load(own, weights=tmp_path / "w.pth", preprocessing=models.PLAIN)


def test_a_missing_or_stray_tensor_is_named(schp, tmp_path):
    state = dict(schp[1])
    state["stray"] = state.pop("layer2.0.conv1.weight")
    torch.save(state, tmp_path / "model.pth")
    with pytest.raises(InputError, match=r"missing: layer2.0.conv1.weight\n.*unexpected: stray"):
        human_parsers.load(tmp_path / "model.pth")


def test_any_other_object_is_refused_and_never_run(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"state_dict": {"w": torch.ones(1)}, "extra": Payload()}, tmp_path / "model.pth")
    with pytest.raises(InputError, match="could run code"):
        human_parsers.load(tmp_path / "model.pth")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", PUBLISHED_HEADS)
def test_our_checkpoints_carry_their_preprocessing_and_fold_to_the_same_logits(name, tmp_path):
    config = models.config(name, 3, width=0.125, size=33)
    network = config.build()
    network(torch.randn(2, 3, 33, 33))  # moves the norms' statistics
    settings = config.head.PREPROCESSING.model_copy(update={"size": (33, 33)})
    models.save(network, config, "abc", tmp_path / "model.safetensors", settings)
    parser = human_parsers.load(tmp_path)
    assert parser.preprocessing.size == (33, 33)
    assert torch.allclose(logits_of(parser, INPUTS), network.eval()(INPUTS)["logits"], atol=1e-4)
    assert parser(IMAGE).shape == IMAGE.shape[:2]


def test_an_onnx_graph_with_its_weights_elsewhere_has_no_hash(tmp_path):
    import onnx

    path = tmp_path / "model.onnx"
    torch.onnx.export(models.redness(), (torch.zeros(1, 3, 8, 8),), path, dynamo=False)
    assert human_parsers.load(path, preprocessing=models.PLAIN).model.sha256
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="w", size_threshold=0)
    assert not human_parsers.load(path, preprocessing=models.PLAIN).model.sha256
