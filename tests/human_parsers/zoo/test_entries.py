"""Models by name. Where the published weights cannot be had, a generated file stands in."""

import json
import shutil

import pytest
import torch

import benchmark_builder
import evaluator
import human_parsers
from evaluator.cli import main
from evaluator.results.provenance import SubmissionInfo
from human_parsers import zoo
from human_parsers.class_mapping import class_mapping
from human_parsers.transforms.preprocessing import Preprocessing
from human_parsers.weights.downloads import FOLDER_VARIABLE
from human_parsers.zoo.label_sets import class_map_of, has_seen
from manifests import InputError
from manifests.sources.datasets import builtin_datasets, load_dataset
from manifests.support.hashes import file_sha256
from tests import models
from tests.support import DATA, invoke, needs_shared, photo, python, write_split

pytestmark = pytest.mark.filterwarnings("ignore::manifests.InputWarning")

ENTRIES = {entry.name: entry for entry in human_parsers.list_models()}
BODYPIX = DATA / "bodypix/bodypix-050-s16.onnx"


@pytest.mark.parametrize("entry", ENTRIES.values(), ids=list(ENTRIES))
def test_an_entry_has_weights_and_valid_settings_and_is_described(entry):
    assert (entry.download is None) == entry.head.is_file()
    if entry.preprocessing:
        Preprocessing(**zoo.preprocessing_of(entry))
    SubmissionInfo(**entry.declared)
    page = " ".join(invoke(main, "models", entry.name).stdout.split())
    facts = entry.terms, entry.trained_on, f"Run by us {'yes' if entry.we_ran_it else 'no'}"
    assert all(fact in page for fact in (*facts, f"1 {entry.class_names[1]},"))


def test_the_list_needs_no_torch():
    script = "import sys; sys.modules['torch'] = None; from evaluator.cli import main; main()"
    listed = python("-c", script, "models").stdout
    assert all(f"{name}: " in listed for name in ENTRIES)


def mapped(name, dataset):
    """From the model's classes to the dataset's, by name."""
    names, target = ENTRIES[name].class_names, load_dataset(dataset)
    table = class_map_of(ENTRIES[name], target)
    mapping = class_mapping(target, len(names), names, table, flip=False)
    ids = mapping.map_ids(torch.arange(len(names)))
    return {name: target.classes[index] for name, index in zip(names, ids.tolist(), strict=True)}


@pytest.mark.parametrize(
    ("name", "dataset", "some"),
    [
        ("fashn", "ccp", {"top": "Upper-clothes", "hands": "Skin", "jewelry": "Background"}),
        ("fashn", "lip-garments", {"feet": "Shoes"}),
        ("fashn", "pascal-person-part-groups", {"hat": "Head", "pants": "Legs"}),
        ("schp-atr", "ccp", {"Face": "Skin", "Left-shoe": "Shoes", "Sunglasses": "Glasses"}),
        ("schp-atr", "atr-garments", {"Right-arm": "Skin"}),
        ("schp-lip", "ccp", {"Coat": "Upper-clothes"}),
        ("sapiens-0.3b", "lip-groups", {"Tongue": "Head", "Left_Hand": "Arms"}),
        ("sapiens-0.3b", "atr-person", {"Background": "Background", "Apparel": "Person"}),
        ("bodypix", "atr-groups", {"Background": "Background", "Head": "Head"}),
    ],
)
def test_its_classes_go_into_our_label_sets(name, dataset, some):
    assert mapped(name, dataset).items() >= some.items()


def test_classes_that_no_map_covers_are_refused():
    with pytest.raises(InputError, match="has 7 classes, and the benchmark 20"):
        mapped("bodypix", "lip")


def test_a_model_has_seen_the_test_images_under_every_label_set_and_no_others():
    def seen(name):
        return {
            d
            for d in builtin_datasets()
            if has_seen(ENTRIES[name].trained_on_test_images, load_dataset(d))
        }

    assert seen("segformer-b2-clothes") == {"atr", "atr-garments", "atr-groups", "atr-person"}
    assert seen("schp-lip") == set()


@pytest.fixture
def segformer(tmp_path, monkeypatch):
    """The real entry, pinned to a small SegFormer that Transformers saves."""
    import transformers

    name, folder = "segformer-b2-clothes", tmp_path / "models/segformer_b2_clothes"
    sizes = {"hidden_sizes": [8] * 4, "depths": [1] * 4, "num_attention_heads": [1] * 4}
    labels = dict(enumerate(load_dataset("atr").classes))
    config = transformers.SegformerConfig(id2label=labels, decoder_hidden_size=8, **sizes)
    transformers.SegformerForSemanticSegmentation(config).save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(json.dumps({"size": 32}))
    text = (zoo.ZOO / f"{name}.toml").read_text()
    pinned = text.replace(ENTRIES[name].download.sha256, file_sha256(folder / "model.safetensors"))
    (tmp_path / f"{name}.toml").write_text(pinned)
    monkeypatch.setattr(zoo, "ZOO", tmp_path)
    monkeypatch.setenv(FOLDER_VARIABLE, str(folder.parent))
    return name


@pytest.mark.slow
def test_a_model_that_may_have_seen_the_images_is_declared_so_and_ranked_apart(segformer, tmp_path):
    layout = {"images": "JPEGImages", "labels": "SegmentationClassAug", "listing": "test_id.txt"}
    source = write_split(tmp_path / "ATR", "ab", classes=18, **layout)
    bench = benchmark_builder.build("atr", source=source, out=tmp_path / "b", jobs=1)
    (tmp_path / "denial.toml").write_text("trained_on_test_images = false\n")
    options = {"submission": tmp_path / "denial.toml", "sample": 40}
    result = evaluator.run(bench, segformer, out=f"{tmp_path}/results/", **options)
    assert (result.name, result.provenance.declared.trained_on_test_images) == (segformer, True)
    table = evaluator.report(tmp_path / f"results/{segformer}.h5", table="summary", format="csv")
    assert "may have trained on test images" in table
    invoke(main, "leaderboard", tmp_path / "results", "--out", tmp_path / "site")
    page = (tmp_path / "site/index.html").read_text("utf-8")
    assert "May have trained on the test images, ranked separately" in page


@pytest.mark.slow
@needs_shared
def test_bodypix_by_name_gives_the_independent_scripts_score(tmp_path, monkeypatch):
    source = DATA / "pascal-person-part"
    monkeypatch.chdir(tmp_path)
    benchmark_builder.build("pascal-person-part", source=source, out="b", corruptions=[], jobs=1)
    done = invoke(main, "run", "b", "--model", "bodypix", "--weights", BODYPIX)
    assert done.stdout.endswith("evaluator report results/\n")
    result = evaluator.read_result("results/bodypix.h5")
    assert result.scores().clean == pytest.approx(52.76, abs=0.1)
    assert result.provenance.declared.extra_data == "COCO, and renderings"


def test_a_file_of_that_name_wins_and_a_folder_of_masks_does_not(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bodypix/masks").mkdir(parents=True)
    assert zoo.entry_named("bodypix") == ENTRIES["bodypix"]
    shutil.rmtree("bodypix")
    config = models.config("schp", 3, width=1 / 16, size=33)
    models.save(config.build(), config, "abc", tmp_path / "bodypix")
    assert human_parsers.load("bodypix", preprocessing={"size": 33})(photo()).max() < 3


def test_an_unknown_name_is_answered_with_the_known_ones():
    with pytest.raises(InputError, match=r"bodypics does not exist.*bodypix, "):
        human_parsers.load("bodypics")
