"""Definitions that extend, map labels and name patterns, and the datasets that need them."""

import json

import numpy as np
import pytest
import torch
from PIL import Image

import evaluator
from benchmark_builder import build
from manifests import InputError, verify
from manifests.sources.datasets import builtin_datasets, load_dataset
from manifests.sources.splits import find_examples
from tests import models
from tests.support import DATA, needs_shared, patches, photo, report_json, save, write_predictions

pytestmark = pytest.mark.filterwarnings("ignore::manifests.InputWarning")

LIMBS = """
extends = "lip"
name = "lip-limbs"
classes = ["Other", "Arms", "Legs"]
background = false
[label_map]
14 = "Arms"
15 = "Arms"
16 = "Legs"
17 = "Legs"
3 = "ignore"
default = "Other"
"""
STORED = np.uint8([7, 8, 11, 12, 13, 17, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 31, 32, 33, 0, 4])


def test_a_label_map_makes_another_benchmark_with_nothing_said_of_a_background(
    bench, source, tmp_path
):
    (tmp_path / "limbs.toml").write_text(LIMBS)
    limbs = build(tmp_path / "limbs.toml", source=source, out=tmp_path / "out", labels_only=True)
    table = np.uint8([0, 0, 0, 255, *[0] * 10, 1, 1, 2, 2, 0, 0])
    assert (limbs.label("a") == table[bench.label("a")]).all()
    assert limbs.id != bench.id
    assert json.loads((limbs.path / "manifest.json").read_text())["format_version"] == 4
    masks = write_predictions(limbs, tmp_path / "masks", lambda label, *_: label % 255)
    evaluator.score(limbs, masks, partial=True, out=tmp_path / "r.h5")
    clean = report_json(tmp_path / "r.h5")[0]["clean"]
    assert (clean["miou"], clean["foreground_accuracy"]) == (100, None)
    assert "Foreground" not in evaluator.report(tmp_path / "r.h5", table="metrics")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('14 = "Arms"', '14 = "Arm"', "'Arm', which is not in classes"),
        ("14 =", "014 =", "not a value from 0 to 255"),
        ("14 =", "300 =", "not a value from 0 to 255"),
        ('default = "Other"', "", "label_map lacks"),
        ('"lip"', '"limbs.toml"', "extends itself"),
        ('"lip"', '"lipp"', "Did you mean lip"),
        ("false", '"no"', "background"),
        ("[label_map]", 'benchmark.images = "a/*.png"\n[label_map]', "needs {id} once"),
    ],
)
def test_a_wrong_definition_is_refused_with_its_cause(source, tmp_path, old, new, cause):
    (tmp_path / "limbs.toml").write_text(LIMBS.replace(old, new))
    with pytest.raises(InputError, match=cause):
        build(tmp_path / "limbs.toml", source=source, out=tmp_path / "out", labels_only=True)


def test_each_parsing_set_has_two_merged_sets_that_cover_all_its_classes():
    merged = [d for d in map(load_dataset, builtin_datasets()) if d.stored_classes]
    assert len(merged) == 11
    for dataset in (dataset for dataset in merged if not dataset.name.endswith("garments")):
        targets = [dataset.class_of_stored[value] for value in range(len(dataset.stored_classes))]
        assert (targets.count(0), set(targets)) == (1, set(range(len(dataset.classes))))
        assert ("approximate" in dataset.note) == dataset.name.endswith("groups")


@pytest.mark.parametrize("name", ["lip-person", "lip-groups", "lip-garments"])
def test_a_merged_sets_counts_are_the_merged_confusion_matrix(name, bench, source, tmp_path):
    merged = build(name, source=source, out=tmp_path / "b", corruptions=[])
    groups = [0, 1, 1, 3, 1, 2, 2, 2, 4, 4, 2, 2, 2, 1, 3, 3, 4, 4, 4, 4]
    ignored = []
    if name == "lip-garments":
        groups = [0, 1, 2, 0, 3, 4, 7, 4, 0, 6, 0, 12, 5, 10, 10, 10, 10, 10, 9, 9]
        ignored = [3, 8, 10]  # in the truth; a parser that predicts one has said background
    joining = np.eye(len(merged.classes), dtype=int)[np.minimum(groups, len(merged.classes) - 1)]
    torch.manual_seed(0)
    network = torch.nn.Conv2d(3, 20, 3, padding=1)
    options = {"preprocessing": models.PLAIN | {"mean": 128}, "flip": True, "corruptions": []}
    whole = evaluator.run(bench, network, save_predictions=tmp_path / "masks", **options)
    confusion = whole.confusion().to_numpy(copy=True)
    confusion[ignored] = 0
    expected = joining.T @ confusion @ joining
    assert (evaluator.run(merged, network, **options).confusion().to_numpy() == expected).all()
    for is_stamped in (True, False):
        if not is_stamped:
            reseeded = build(name, source=source, out=tmp_path / "c", corruptions=[], seed=1)
            with pytest.raises(InputError, match="labels and settings differ"):
                evaluator.score(reseeded, tmp_path / "masks", partial=True, stored_values=True)
            (tmp_path / "masks/submission.toml").unlink()
        with pytest.raises(InputError, match="--stored-values"):
            evaluator.score(merged, tmp_path / "masks", partial=True)
        scored = evaluator.score(merged, tmp_path / "masks", partial=True, stored_values=True)
        assert (scored.confusion().to_numpy() == expected).all()


@pytest.mark.parametrize(
    ("name", "lacking"), [("atr", []), ("lip", ["Belt", "Bag"]), ("cihp", ["Belt", "Bag"])]
)
def test_the_garment_sets_have_ccps_classes(name, lacking):
    garments = load_dataset(f"{name}-garments")
    assert garments.classes == load_dataset("ccp").classes
    reached = set(garments.class_of_stored.values())
    assert [name for index, name in enumerate(garments.classes) if index not in reached] == lacking
    for value, stored in enumerate(garments.stored_classes):
        if stored in garments.classes:
            assert garments.classes[garments.class_of_stored[value]] == stored


def test_ccp_is_split_by_its_rule_and_its_59_values_are_merged(tmp_path):
    from scipy.io import savemat

    # In CCP's label_list.mat: null, coat, necklace, jeans, skin, wedges.
    stored = np.uint8([[0, 13, 29], [25, 41, 58]])
    photograph = save(tmp_path / "first.jpg", photo(2, 3)).read_bytes()
    savemat(tmp_path / "first.mat", {"groundtruth": stored}, do_compression=True)
    for folder in ("photos", "annotations/pixel-level"):
        (tmp_path / folder).mkdir(parents=True)
    for number in range(1, 1011):
        (tmp_path / f"photos/{number:04}.jpg").write_bytes(photograph)
        if number <= 1004:
            (tmp_path / f"annotations/pixel-level/{number:04}.mat").hardlink_to(
                tmp_path / "first.mat"
            )
    built = build("ccp", source=tmp_path, out=tmp_path / "b", labels_only=True, jobs=1)
    assert (built.ids[0], built.ids[-1], built.info()["split"]) == ("0755", "1004", "standard")
    assert built.label("0755").tolist() == [[0, 4, 255], [6, 10, 9]]
    training = find_examples(built.dataset, tmp_path, training=True)
    assert [sample.id for sample in training] == [f"{number:04}" for number in range(1, 755)]

    for values, cause in [(np.zeros((1, 9000), np.uint8), "limit"), (stored / 2, "not a complete")]:
        savemat(tmp_path / "first.mat", {"groundtruth": values})
        with pytest.raises(InputError, match=cause):
            build("ccp", source=tmp_path, out=tmp_path / "c", labels_only=True, limit=1, jobs=1)


def test_cityscapes_goes_from_its_layout_to_a_table_with_the_rule_for_noise(tmp_path):
    cities = {"frankfurt_000000_000294": "frankfurt", "lindau_000000_000019": "lindau"}
    for seed, (image_id, city) in enumerate(cities.items()):
        save(tmp_path / f"leftImg8bit/val/{city}/{image_id}_leftImg8bit.png", photo(32, 64, seed))
        for kind in ("labelIds", "instanceIds"):
            save(
                tmp_path / f"gtFine/val/{city}/{image_id}_gtFine_{kind}.png",
                STORED[patches(32, 64, 21)],
            )
    bench = build("cityscapes", source=tmp_path, out=tmp_path / "b", container="on-demand")
    truth = np.where(patches(32, 64, 21) < 19, patches(32, 64, 21), 255)
    assert (bench.ids, (bench.label(bench.ids[0]) == truth).all()) == (tuple(cities), True)

    settings = models.PLAIN | {"window": 24, "class_map": [*range(19), 18]}
    result = evaluator.run(bench, models.redness(), preprocessing=settings)
    assert "the rule for Cityscapes" in evaluator.report(result, table="corruptions")
    for name, mask in {"ids": truth % 19, "official": STORED[truth % 19]}.items():
        for image_id, city in cities.items():
            save(
                tmp_path / f"{name}/clean/{city}/{image_id}_leftImg8bit.png", mask.astype(np.uint8)
            )
        scored = evaluator.score(
            bench, tmp_path / name, partial=True, stored_values=name == "official"
        )
        assert scored.metrics()["miou"].item() == 100


@needs_shared
def test_raw_pascal_part_gives_the_standard_labels(tmp_path):
    expected = sorted((DATA / "pascal-part/expected").iterdir())
    (tmp_path / "ids.txt").write_text("\n".join(path.stem for path in expected))
    options = {"ids": tmp_path / "ids.txt", "corruptions": "fog", "severities": 1, "jobs": 1}
    built = build("pascal-person-part", source=DATA / "pascal-part", out=tmp_path / "b", **options)
    assert (len(built.ids), verify(built, jobs=1)) == (4, [])
    for path in expected:
        assert (built.label(path.stem) == np.asarray(Image.open(path))).all()


def test_raw_annotations_are_painted_in_order_and_another_objects_parts_paint_0(tmp_path):
    from scipy.io import savemat

    def thing(kind, *parts):
        masks = [
            (name, np.uint8([[start <= x < 4 for x in range(4)]] * 2)) for name, start in parts
        ]
        listed = np.array(masks, [("part_name", "O"), ("mask", "O")])
        return kind, np.ones((2, 4), np.uint8), listed

    things = [thing("person", ("torso", 1), ("neck", 2)), thing("dog", ("head", 3)), thing("table")]
    objects = np.array(things, [("class", "O"), ("mask", "O"), ("parts", "O")])
    (tmp_path / "Annotations_Part").mkdir()
    savemat(tmp_path / "Annotations_Part/a.mat", {"anno": {"objects": objects}})
    save(tmp_path / "JPEGImages/a.jpg", photo(2, 4))
    (tmp_path / "val_id.txt").write_text("a")
    built = build("pascal-person-part", source=tmp_path, out=tmp_path / "b", labels_only=True)
    assert built.label("a").tolist() == [[0, 2, 1, 0]] * 2


@needs_shared
def test_ade20ks_stored_values_are_one_above_its_class_ids(tmp_path):
    built = build("ade20k", source=DATA / "ade20k", out=tmp_path / "b", labels_only=True)
    stored = np.asarray(Image.open(next(DATA.glob(f"ade20k/**/{built.ids[0]}.png"))))
    assert (built.label(built.ids[0]) == stored - np.uint8(1)).all()
    masks = write_predictions(built, tmp_path / "masks", lambda label, *_: label + np.uint8(1))
    assert "another order" in evaluator.score(built, masks, partial=True).doubts[0]
