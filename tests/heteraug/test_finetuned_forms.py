"""Every kind of torch model is fine-tuned and adapted, and comes back in the form that it had."""

import numpy as np
import pytest
import torch

import evaluator
import heteraug
import human_parsers
from heteraug.training.loaded_model import LoadedModel
from human_parsers.models.blueprints import FAMILIES
from human_parsers.weights.strict import renamed_key
from manifests import InputError
from manifests.sources.datasets import load_dataset
from tests import models, published
from tests.models import logits_of
from tests.support import dinov2_or_skip, photo, save

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

INPUT = {"resize": "stretch", "size": 32, "channels": "rgb", "mean": 0.5, "std": 0.25}
QUICK = {"steps": 2, "batch_size": 2, "optimizer.learning_rate": 1e-3}
INPUTS = torch.randn(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))


@pytest.fixture
def tune(tmp_path, monkeypatch):
    """A function that fine-tunes a model. It returns the run, and the logits that training left."""
    for seed in range(2):
        save(tmp_path / f"photos/{seed}.jpg", photo(seed=seed))
    left, write = [], LoadedModel.write

    def writing(self, network, card, path):
        write(self, network, card, path)
        with torch.no_grad():
            left.append(network.eval()(INPUTS)["logits"])
        network.train()

    monkeypatch.setattr(LoadedModel, "write", writing)

    def run(model, settings=(), **options):
        places = {"source": tmp_path / "photos", "out": tmp_path / "run"}
        tuned = heteraug.finetune(model, **places, set=QUICK | dict(settings), jobs=0, **options)
        return tuned.folder, left[-1]

    return run


def assert_gives(expected, model, **options):
    found = logits_of(human_parsers.load(model, **options), INPUTS)
    assert (found - expected).abs().mean() < 1e-3 * expected.std()


def assert_changed(expected, model, **options):
    found = logits_of(human_parsers.load(model, **options), INPUTS)
    assert (found - expected).abs().mean() > 1e-2 * expected.std()


def schp_state():
    """A ResNet-18 under SCHP's key names, as InPlaceABN leaves it: no counts, and signed scales."""
    deciding = {"fushion.3.weight": (20,), "layer3.1.conv1.weight": ()}
    state = {k: published.weight(k, s) for k, s in published.shapes_of("schp", deciding).items()}
    state["bn1.weight"][:8] = 1e-4  # a step would take these below zero
    return state


def test_an_schp_checkpoint_is_tuned_adapted_and_written_as_its_authors_load_it(
    tune, bench, tmp_path
):
    state = {f"module.{key}": tensor for key, tensor in schp_state().items()}
    torch.save({"state_dict": state, "epoch": 150}, tmp_path / "schp.pth")
    small = {"size": 33}
    run, logits = tune(tmp_path / "schp.pth", preprocessing=small)
    assert_changed(logits, tmp_path / "schp.pth")
    assert_gives(logits, run)
    assert_gives(logits, run / "weights.pth")
    assert torch.load(run / "weights.pth")["state_dict"].keys() == state.keys()
    assert human_parsers.load(run).preprocessing.size == (33, 33)
    results = [
        evaluator.run(bench, tmp_path / "schp.pth", set=small, corruptions=[], adapt=method)
        for method in (None, "norm", "tent=1")
    ]
    assert len({result.confusion().to_numpy().tobytes() for result in results}) == 3


def test_a_parser_of_several_datasets_keeps_its_keys_and_the_output_that_was_tuned(tune, tmp_path):
    state = published.state_of("grapy-ml")
    torch.save(state, tmp_path / "model.pth")
    small = {"resize": "stretch", "size": 32, "output": "atr"}
    run, logits = tune(tmp_path / "model.pth", {"steps": 1}, preprocessing=small)
    assert logits.shape[1] == 18
    assert_gives(logits, run)
    assert torch.load(run / "weights.pth").keys() == state.keys()


@pytest.mark.parametrize("case", published.CASES)
def test_each_tensor_of_a_published_parser_has_its_own_key_to_be_saved_under(case):
    family, deciding = published.CASES[case]
    with torch.device("meta"):
        blueprint = FAMILIES[family].blueprint(deciding, "")
    keys = [renamed_key(blueprint.names, key) for key in blueprint.network.state_dict()]
    assert len(set(keys)) == len(keys)


@pytest.mark.parametrize("given", [{}, {"size": 32}])
def test_a_segformer_is_tuned_into_a_transformers_folder_and_adapted(tune, bench, tmp_path, given):
    import transformers

    from tests.human_parsers.models.test_hugging_face import saved, segformer

    folder = saved(segformer(bench.classes), tmp_path / "segformer")
    run, logits = tune(folder, preprocessing=given, train_on="low_light")
    assert_changed(logits, folder)
    assert_gives(logits, run)
    theirs = transformers.AutoModelForSemanticSegmentation.from_pretrained(run)
    torch.testing.assert_close(theirs(INPUTS).logits, logits)
    assert transformers.AutoImageProcessor.from_pretrained(run).size["height"] == 64
    original = human_parsers.load(folder, preprocessing=given)
    assert human_parsers.load(run).preprocessing == original.preprocessing
    results = [evaluator.run(bench, run, corruptions=[], adapt=m) for m in (None, "norm", "tent=1")]
    assert len({result.confusion().to_numpy().tobytes() for result in results}) == 3
    assert results[0].provenance.declared.trained_on_corruptions == ("low_light",)


def test_a_factorys_weights_keep_their_wrapping(tune, tmp_path):
    torch.manual_seed(0)
    torch.save({"model": models.small(20).state_dict()}, tmp_path / "w.pth")
    (tmp_path / "net.py").write_text("from tests.models import small\nbuild = lambda: small(20)")
    factory = f"{tmp_path}/net.py:build"
    run, logits = tune(factory, weights=tmp_path / "w.pth", preprocessing=INPUT)
    assert_gives(logits, factory, weights=run)
    models.small(20).load_state_dict(torch.load(run / "weights.pth")["model"])
    assert_gives(logits, factory, weights=run / "weights.pth", preprocessing=INPUT)


@pytest.mark.parametrize("file", ["model.pt", "model.pt2"])
def test_an_exported_program_is_tuned_into_another_and_cannot_adapt(tune, tmp_path, file):
    torch.manual_seed(0)
    network, path = models.small(20).eval(), tmp_path / file
    if file == "model.pt":
        torch.jit.trace(network, INPUTS).save(path)
    else:
        torch.export.save(torch.export.export(network, (INPUTS[:1],)), path)
    run, logits = tune(path, {"optimizer.learning_rate": 0.01}, preprocessing=INPUT)
    assert_changed(logits, path, preprocessing=INPUT)
    assert_gives(logits, run)
    assert_gives(logits, run / file, preprocessing=INPUT)
    with pytest.raises(InputError, match="needs a network's layers"):
        human_parsers.load(run, adapt="norm")


def test_a_shipped_parser_is_tuned_by_name_and_keeps_what_it_declares(tune):
    dinov2_or_skip()
    name, small = "dinov2-small-ccp", {"size": 28}
    run, logits = tune(name, {"network.frozen": True}, preprocessing=small)
    assert_changed(logits, name)
    assert_gives(logits, run)
    assert (run / "model.safetensors").stat().st_size < 3e6  # the backbone is left out
    model = human_parsers.load(run).model
    assert model.class_names == load_dataset("ccp").classes
    assert "DINOv2" in model.card.extra_data
    assert "2 unlabelled photographs" in model.card.extra_data


def test_an_onnx_file_is_refused_but_may_teach(tune, tmp_path):
    torch.manual_seed(0)
    network, onnx = models.small(20).eval(), tmp_path / "teacher.onnx"
    evaluator.export(network, out=onnx, preprocessing=INPUT)
    with pytest.raises(InputError, match=r"can only be run.*--teacher"):
        tune(onnx)
    with pytest.raises(InputError, match="can only be run"):
        human_parsers.load(onnx, adapt="norm")
    pupil = models.small(20).eval()
    settings = {
        "steps": 150,
        "optimizer.learning_rate": 0.03,
        "augment.prime": 0,
        "augment.waves": 0,
    }
    run, _ = tune(pupil, settings, preprocessing=INPUT, teacher=onnx)
    truth = human_parsers.load(onnx)(photo())
    before = human_parsers.load(pupil, preprocessing=INPUT)(photo())
    assert (
        np.mean(before == truth)
        < 0.3
        < 0.6
        < np.mean(human_parsers.load(pupil, weights=run)(photo()) == truth)
    )
