"""Fine-tuning: what it learns from, what it refuses, and what it says at the end."""

import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from torch import nn

import benchmark_builder
import evaluator
import heteraug
import human_parsers
from heteraug.cli import main
from heteraug.training.losses import distillation
from manifests import InputError
from tests import models
from tests.heteraug.tiny import flags, log_of, same_weights, stopping_at, write_training
from tests.support import invoke, photo, report_json, save, write_split

pytestmark = pytest.mark.filterwarnings("ignore::manifests.InputWarning")

QUICK = {"steps": 3, "batch_size": 2}
INPUT = {"resize": "stretch", "size": 24, "channels": "rgb", "mean": 0.5, "std": 0.25}
HOOKS = """
def dim(image, severity, random):
    return image // 8

def mirror(images, labels, generator):
    return images.flip(3), labels.flip(2)

def darken(images, labels, generator):
    return 0.2 * images, labels

def gap(network, inputs, heads, labels, clean, augmented):
    return {"gap": (clean - augmented).mean() + 0 * heads["logits"].mean()}
"""
NO_AUGMENTATION = {"augment.prime": 0, "augment.waves": 0}


@pytest.fixture
def photos(tmp_path):
    for seed in range(5):
        save(tmp_path / f"photos/{seed}.jpg", photo(seed=50 + seed))
    return tmp_path / "photos"


@pytest.fixture
def model(bench, tmp_path):
    torch.manual_seed(0)
    config = models.config("schp", 20, width=1 / 16, size=33)
    settings = config.head.PREPROCESSING.model_copy(update={"size": (33, 33)})
    models.save(config.build(), config, bench.classes, tmp_path / "small.safetensors", settings)
    return tmp_path / "small.safetensors"


@pytest.fixture
def hooks(tmp_path):
    (tmp_path / "hooks.py").write_text(HOOKS)
    return tmp_path / "hooks.py"


def module(classes=20):
    torch.manual_seed(0)
    return models.small(classes).eval()


def tuned(photos, settings=(), network=None, out="run", **options):
    """Fine-tune a module in memory, and return the run's folder."""
    options = {"preprocessing": INPUT, "set": QUICK | dict(settings), "jobs": 0} | options
    out = photos.with_name(out)
    return heteraug.finetune(network or module(), source=photos, out=out, **options).folder


@pytest.mark.slow
def test_the_command_scores_before_and_after_and_its_folder_is_a_model(
    model, photos, bench, tmp_path
):
    run = tmp_path / "run"
    options = ["--source", photos, "--benchmark", bench.path, "--out", run, "--jobs", 0]
    said = invoke(
        main, "finetune", model, *options, *flags(QUICK | {"evaluation.sample": 2})
    ).stdout
    before, after = report_json(run / "before.h5", run / "result.h5")
    assert (before["name"], after["name"]) == ("small", "small-finetuned")
    assert f"Clean mIoU: {before['clean']['miou']:.2f} → {after['clean']['miou']:.2f}" in said
    assert after["provenance"]["declared"]["extra_data"] == "5 unlabelled photographs"
    assert not same_weights(model, run / "model.safetensors")
    again = evaluator.run(bench, run, corruptions=[])
    assert again.metrics().miou.item() == after["clean"]["miou"]
    assert human_parsers.load(run).preprocessing == human_parsers.load(model).preprocessing


def test_the_student_learns_on_corrupted_images_what_the_teacher_says_of_clean_ones(photos, hooks):
    settings = NO_AUGMENTATION | {"steps": 120, "augment.train_on_share": 1}
    settings |= {"optimizer.learning_rate": 0.5, "teacher.balance": 0}
    weights = torch.tensor([[-4.0, 0, 0], [4, 0, 0]])
    network = nn.Conv2d(3, 2, 1)
    network.weight.data, network.bias.data = weights[..., None, None], torch.zeros(2)
    run = tuned(photos, settings, network, train_on=f"{hooks}:dim")
    image = photo(seed=9)
    before = human_parsers.load(network, preprocessing=INPUT)
    after = human_parsers.load(network, weights=run)
    truth = before(image)
    assert 0.2 < truth.mean() < 0.8
    assert not before(image // 8).any()
    assert (after(image // 8) == truth).mean() > 0.85


@pytest.mark.slow
def test_an_interrupted_fine_tuning_ends_with_the_same_weights(
    model, photos, tmp_path, monkeypatch
):
    options = {"source": photos, "set": QUICK | {"steps": 5}, "jobs": 0, "train_on": "low_light"}
    whole = heteraug.finetune(model, out=tmp_path / "whole", **options).folder
    with stopping_at(3, monkeypatch):
        heteraug.finetune(model, out=tmp_path / "broken", **options)
    broken = heteraug.finetune(model, out=tmp_path / "broken", **options).folder
    assert same_weights(whole / "model.safetensors", broken / "model.safetensors")
    again = heteraug.train(whole / "recipe.toml", source=photos, out=tmp_path / "again", jobs=0)
    assert same_weights(whole / "model.safetensors", again)
    shutil.copy(again, model)
    with pytest.raises(InputError, match=r"small\.safetensors, which has changed"):
        heteraug.finetune(model, out=whole, **options)


def test_the_benchmarks_photographs_are_left_out_under_any_name(photos, tmp_path, notes):
    bench = benchmark_builder.build(
        "photos", source=photos, out=tmp_path / "b", limit=2, corruptions="fog", severities=1
    )
    Image.open(photos / "0.jpg").transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(photos / "z.png")
    options = {"source": photos, "benchmark": bench, "preprocessing": INPUT, "jobs": 0}
    summary = heteraug.finetune(module(), out=tmp_path / "run", set=QUICK, **options).summary
    assert "3 photographs are in the benchmark" in (said := notes())
    assert "3 unlabelled photographs" in said
    assert "agree with those of" in summary
    with pytest.raises(InputError, match="must not train on its test"):
        heteraug.finetune(module(), out=tmp_path / "other", set={"batch_size": 4}, **options)


def test_a_collapsed_model_and_a_worse_one_are_named_as_such(photos, bench, tmp_path):
    ruin = QUICK | {"optimizer.learning_rate": 30, "steps": 6, "evaluation.sample": 1}
    source = write_split(tmp_path / "s", "ab")
    for name in "ab":
        image = np.array(Image.open(source / f"val_images/{name}.jpg"))
        save(source / f"val_segmentations/{name}.png", models.by_redness(image))
    options = {"source": photos, "set": ruin, "preprocessing": models.PLAIN, "jobs": 0}
    options["set"] |= {"geometry.crop": [24, 24]}
    said = {}
    for dataset, folder in {"lip": source, "photos": source / "val_images"}.items():
        test = benchmark_builder.build(
            dataset, source=folder, out=tmp_path / f"{dataset}-C", corruptions="fog"
        )
        out = tmp_path / f"run-{dataset}"
        said[dataset] = heteraug.finetune(
            models.redness(), benchmark=test, out=out, **options
        ).summary
    assert "The clean score fell by" in said["lip"]
    assert "Keep the original" in said["lip"]
    assert "That is a large change" in said["photos"]


def test_with_a_dataset_the_labels_teach_and_a_class_map_is_followed(tmp_path, notes):
    source = write_training(tmp_path / "source")
    run = tuned(source, dataset="lip")
    assert {"ce_logits", "lovasz_logits"} < log_of(run / "model.safetensors")[0].keys()
    assert "teacher" not in log_of(run / "model.safetensors")[0]
    mapped = INPUT | {"class_map": [0, 1, 2]}  # labels 3 to 6 are classes that it cannot give
    write_split(source, "ab")
    options = {"dataset": "lip", "preprocessing": mapped, "out": "mapped"}
    run = tuned(source, {"validation.every": 1}, module(3).eval(), **options)
    assert "switched to eval mode" not in notes().rpartition("Starting from")[2]
    assert "validation_miou" in log_of(run / "model.safetensors")[0]
    assert log_of(run / "model.safetensors")[0]["ce_logits"] < 5
    assert human_parsers.load(module(3), weights=run).preprocessing.class_map == (0, 1, 2)
    with pytest.raises(InputError, match="has 3 classes"):
        tuned(source, network=module(3), dataset="lip", out="unfit")


@pytest.mark.slow
def test_what_was_trained_on_is_declared_wherever_it_is_scored(model, photos, source, tmp_path):
    options = {"source": photos, "set": QUICK, "jobs": 0}
    first = heteraug.finetune(model, out=tmp_path / "a", train_on="low_light", **options).folder
    second = heteraug.finetune(first, out=tmp_path / "b", train_on="noise", **options).folder
    pupil = heteraug.finetune(model, out=tmp_path / "c", teacher=first, **options).folder
    bench = benchmark_builder.build(
        "lip",
        source=source,
        out=tmp_path / "C",
        corruptions="fog",
        severities=1,
        extras="low_light",
    )
    results = [evaluator.run(bench, run) for run in (first, second, pupil)]
    assert [r.provenance.declared.trained_on_test_corruptions for r in results] == [
        None,
        True,
        None,
    ]
    for result in results:
        assert "trained on low_light" in result.headline
        assert "was trained on low_light" in evaluator.report(result, format="html")
    assert "trained on" not in evaluator.run(bench, first, corruptions="fog").headline


@pytest.mark.slow
def test_a_model_that_was_tuned_on_the_test_is_found_out_later(model, photos, tmp_path):
    options = {"set": QUICK, "jobs": 0}
    run = heteraug.finetune(model, source=photos, out=tmp_path / "run", **options).folder
    for seed in range(5):
        save(tmp_path / f"others/{seed}.jpg", photo(seed=70 + seed))
    others = {"source": tmp_path / "others", "out": tmp_path / "pupil"}
    pupil = heteraug.finetune(model, teacher=run, **others, **options).folder
    seen, unseen = (
        benchmark_builder.build("photos", source=s, out=f"{s}-C", corruptions=[], max_side=40)
        for s in (photos, tmp_path / "others")
    )
    for tuned_model in (run, pupil):
        provenance = evaluator.run(seen, tuned_model).provenance
        assert provenance.declared.trained_on_test_images
        assert "5 of the benchmark's 5 images look like" in provenance.warnings[0]
    assert not evaluator.run(unseen, run).provenance.warnings


def test_another_datasets_labels_are_extra_data_and_warnings_are_inherited(bench, tmp_path):
    source = write_training(tmp_path / "source")
    (tmp_path / "mine.toml").write_text('extends = "lip"\nname = "mine"')
    factory, declared = f"{models.__file__}:small", {}
    for name, dataset in {"lip": "lip", "mine": tmp_path / "mine.toml"}.items():
        run = tuned(source, network=factory, dataset=dataset, out=name)
        provenance = evaluator.run(bench, factory, weights=run, corruptions=[]).provenance
        declared[name] = provenance.declared.extra_data
        assert "was given no weights" in provenance.warnings[0]
    assert declared == {"lip": "", "mine": "the labels of mine"}


def test_a_postprocess_is_trained_through_and_must_be_named_again(photos, bench, tmp_path):
    (tmp_path / "post.py").write_text("def last(output):\n    return output[0][1]\n")
    named = {"postprocess": f"{tmp_path}/post.py:last"}
    options = {"preprocessing": INPUT | models.PLAIN | named, "benchmark": bench}
    settings = {"evaluation.sample": 1, "geometry.crop": [24, 24], "optimizer.learning_rate": 1e-7}
    run = tuned(photos, settings, models.TwoHeads(), **options)
    assert str(tmp_path) not in (run / "recipe.toml").read_text()
    with pytest.raises(InputError, match="Name that function again"):
        human_parsers.load(models.TwoHeads(), weights=run)
    parser = human_parsers.load(models.TwoHeads(), weights=run, preprocessing=named)
    assert (parser(photo()) == models.by_redness(photo())).mean() > 0.9


def test_a_teacher_with_other_classes_needs_a_class_map(model, photos, tmp_path):
    (tmp_path / "map.toml").write_text(f"class_map = {[0] * 10 + [1] * 10}")
    with pytest.raises(InputError, match="teacher's classes are not"):
        tuned(photos, network=module(2), teacher=model)
    settings = {"teacher.preprocessing": str(tmp_path / "map.toml")}
    assert load_file(tuned(photos, settings, module(2), teacher=model) / "model.safetensors")


@pytest.mark.parametrize("consistency", [0, 1])
def test_a_users_loss_sees_the_clean_view_and_a_users_augmentation(photos, hooks, consistency):
    settings = {"augment.custom": f"{hooks}:darken", "loss.custom": f"{hooks}:gap"}
    run = tuned(photos, NO_AUGMENTATION | settings | {"loss.consistency": consistency})
    record = log_of(run / "model.safetensors")[0]
    assert record["gap"] > 1
    assert record.get("consistency", 0) > 1e-3 if consistency else "consistency" not in record


def test_where_an_augmentation_moves_the_picture_the_teachers_answer_moves_too(photos, hooks):
    settings = NO_AUGMENTATION | {"geometry.crop": [24, 24], "optimizer.learning_rate": 1e-9}
    losses = []
    for out, more in {"plain": {}, "mirrored": {"augment.custom": f"{hooks}:mirror"}}.items():
        run = tuned(photos, settings | more, models.redness(), out, preprocessing=models.PLAIN)
        losses.append(log_of(run / "model.safetensors")[0]["teacher"])
    assert losses[1] < 1.5 * losses[0]


def test_the_teachers_loss_is_a_cross_entropy_with_balanced_classes():
    torch.manual_seed(0)
    logits, labels = torch.randn(2, 3, 5, 5), torch.tensor([0] * 40 + [1] * 6 + [2, 2, 255, 255])
    labels = labels.view(2, 5, 5)
    targets = (labels[:, None] == torch.arange(3).view(3, 1, 1)).float()
    weights = torch.tensor([40.0, 6, 2]).rsqrt()
    expected = nn.functional.cross_entropy(logits, labels, weights, ignore_index=255)
    torch.testing.assert_close(distillation(logits, targets, labels, 0.5), expected)


def test_a_student_that_equals_its_teacher_has_nothing_to_learn():
    logits = torch.randn(2, 3, 5, 5) + torch.tensor([3.0, 0, 0]).view(3, 1, 1)
    targets = logits.softmax(1)
    distillation(logits.requires_grad_(), targets, torch.zeros(2, 5, 5), 0.5).backward()
    assert logits.grad.abs().max() < 1e-6


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"train_on": "lowlight"}, "low_light"),
        ({"settings": {"stpes": 3}}, "unknown key"),
        ({"settings": {"validation.every": 1}}, "needs a dataset with labels"),
        ({"settings": {"batch_size": 6}}, "do not fill"),
        ({"network": nn.Identity()}, "weights that can be trained"),
        ({"network": models.by_redness}, "not function"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(photos, options, cause):
    with pytest.raises(InputError, match=cause):
        tuned(photos, **options)
    assert not photos.with_name("run").exists()
