"""What a published checkpoint's keys decide: its network, its norms and its dataset."""

import numpy as np
import pytest
import torch

import benchmark_builder
import evaluator
import human_parsers
from examples import baselines
from human_parsers.models.published import load_published
from manifests import InputError, open_benchmark
from tests import models, published
from tests.support import invoke, photo, python, same_counts, write_split

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::manifests.InputWarning")]

LAYOUTS = {
    "atr": ("SegmentationClassAug", "test_id.txt", 18),
    "pascal-person-part": ("SegmentationPart", "list/val_id.txt", 7),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Holds a Grapy-ML checkpoint, and a benchmark of two of its datasets."""
    folder = tmp_path_factory.mktemp("grapy")
    (folder / "weights").mkdir()
    torch.save(published.state_of("grapy-ml"), folder / "weights/grapy.pth")
    for name, (labels, listing, classes) in LAYOUTS.items():
        layout = {"images": "JPEGImages", "labels": labels, "listing": listing, "classes": classes}
        source = write_split(folder / "sources" / name, ["a"], **layout)
        benchmark_builder.build(name, source=source, out=folder / name, corruptions=[], jobs=1)
    yield folder
    (folder / "weights/grapy.pth").unlink()


@pytest.fixture(scope="module")
def grapy(folder):
    return human_parsers.load(folder / "weights/grapy.pth", device="cpu")


def test_a_model_of_several_datasets_takes_the_benchmarks_and_records_it(folder, grapy):
    before = grapy(photo())
    for name in LAYOUTS:
        loaded = evaluator.run(folder / name, grapy)
        assert loaded.provenance.run.preprocessing["output"] == [name]
    named = evaluator.run(folder / name, folder / "weights/grapy.pth", set={"output": name})
    assert same_counts(loaded, named) and loaded.provenance.run.key == named.provenance.run.key
    assert "20 classes of cihp" in repr(grapy) and np.array_equal(grapy(photo()), before)


def test_cihps_twenty_classes_are_not_taken_for_lips(grapy, bench):
    with pytest.raises(InputError, match="lacks Torso-skin"):
        evaluator.run(bench, grapy, corruptions=[])


def test_the_users_choice_of_output_is_kept_or_refused(folder):
    path = folder / "weights/grapy.pth"
    with pytest.raises(InputError, match="The model has 20 classes, and the benchmark 18"):
        evaluator.run(folder / "atr", path, set={"output": "cihp"})
    with pytest.raises(InputError, match="an output for each of cihp, pascal-person-part, atr"):
        human_parsers.load(path, preprocessing={"output": "lip"})


def test_a_postprocess_gets_the_chosen_datasets_logits(folder, grapy, tmp_path):
    (tmp_path / "own.py").write_text("def same(output):\n    return output['logits']\n")
    settings = {"postprocess": f"{tmp_path}/own.py:same"}
    found = evaluator.run(folder / "atr", folder / "weights/grapy.pth", set=settings)
    assert same_counts(found, evaluator.run(folder / "atr", grapy))


def test_baselines_keeps_the_model_that_was_tuned_on_pascal_to_pascal(folder, tmp_path):
    (tmp_path / "GPM-ML_finetune_PASCAL.pth").symlink_to(folder / "weights/grapy.pth")
    assert [datasets for *_, datasets in baselines.checkpoints(tmp_path)] == [
        ["pascal-person-part"]
    ]


def test_baselines_runs_it_on_each_of_its_datasets_with_its_authors_test(folder, tmp_path):
    python(
        "-m", "examples.baselines", folder / "weights", "--benchmarks", folder, "--out", tmp_path
    )
    for name in LAYOUTS:
        settings = evaluator.read_result(tmp_path / name / "grapy.h5").provenance.test_settings
        assert settings == "scales 0.5, 0.75, 1, 1.25, 1.5, 1.75, flip"


def test_baselines_declares_that_schp_may_have_seen_atrs_test_images(folder, tmp_path):
    config = models.config("schp", 18, width=1 / 16)
    settings = config.head.PREPROCESSING.model_copy(update={"size": (33, 33)})
    names = open_benchmark(folder / "atr").classes
    models.save(config.build(), config, names, tmp_path / "schp.pth", settings)
    done = invoke(baselines.main, tmp_path, "--benchmarks", folder, "--out", tmp_path)
    assert done.exit_code == 0, done.output
    declared = evaluator.read_result(tmp_path / "atr/schp.h5").provenance.declared
    assert declared.trained_on_test_images


def test_an_attack_reaches_through_scales_that_resize_pixels(folder, grapy):
    options = {"scales": [0.5], "attack": "pgd", "iterations": [1]}
    result = evaluator.run(folder / "atr", grapy, **options)
    (attacked,) = result.attacks.values()
    assert not np.array_equal(attacked.predicted, result.counts["clean"].predicted)


@pytest.mark.parametrize("case", ["mman", "graphonomy-universal", "grapy-ml"])
def test_a_network_that_pools_over_an_image_treats_each_image_alone(case):
    loaded = load_published(published.state_of(case), case)
    network, dataset = loaded.network.eval(), loaded.datasets[:1]
    images = torch.randn(2, 3, 48, 64, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        together = network(images * torch.tensor([1, 3]).view(2, 1, 1, 1), *dataset)["logits"][0]
        alone = network(images[:1], *dataset)["logits"][0]
    assert (together - alone).abs().max() < 1e-3 * alone.std()


def test_hrnets_norms_keep_their_signs_only_if_they_count_batches():
    state = published.state_of("hrnet")
    state["bn1.weight"] = -torch.ones(64)
    counters = {
        key.replace("running_var", "num_batches_tracked"): torch.tensor(9)
        for key in state
        if key.endswith("running_var")
    }
    for extra, scale in (({}, 1 + 1e-5), (counters, -1)):
        loaded = load_published(state | extra, "")
        assert loaded.network.backbone.stem[0].norm.weight[0].item() == pytest.approx(scale)


def test_an_hrnet_of_other_scenes_is_not_given_lips_input(tmp_path):
    shapes = published.shapes_of(
        "hrnet", {"transition1.0.0.weight": (4,), "last_layer.3.weight": (19,)}
    )
    torch.save({key: published.weight(key, shape) for key, shape in shapes.items()}, tmp_path / "w")
    with pytest.raises(InputError, match=r"HRNet \(W4.*does not say how its input is made"):
        human_parsers.load(tmp_path / "w")
    parser = human_parsers.load(tmp_path / "w", preprocessing=models.PLAIN)
    assert not parser.preprocessing.align_corners


def test_graphonomys_older_keys_load_and_a_missing_or_stray_one_is_named():
    state = published.state_of("graphonomy")
    older = {key.replace("source_", ""): tensor for key, tensor in state.items()}
    network = load_published(older, "").network
    assert torch.equal(network.source_steps[1].weight, state["source_graph_conv2.weight"])
    state["stray"] = state.pop("target_graph_conv3.weight")
    with pytest.raises(
        InputError, match=r"missing: target_graph_conv3.weight\n.*unexpected: stray"
    ):
        load_published(state, "")
