"""The trainer, on recipes that are scaled down."""

import shutil
import subprocess

import pytest
import torch
from safetensors.torch import load_file

import benchmark_builder
import evaluator
import human_parsers
from heteraug.cli import main
from heteraug.recipes import builtin_recipes, differences, load_recipe
from heteraug.training.initial_network import card_of, initial_network
from heteraug.training.learner import Learner
from manifests import InputError
from manifests.sources.datasets import load_dataset
from tests import models
from tests.heteraug.tiny import CYCLES, OWN, TINY, flags, log_of, same_weights, write_training
from tests.support import ROOT, invoke, patches, save, torchrun, write_split

pytestmark = pytest.mark.filterwarnings("ignore::manifests.InputWarning")


@pytest.mark.slow
@pytest.mark.parametrize("name", builtin_recipes())
def test_every_recipe_takes_real_steps(name, train, tmp_path):
    is_dinov2 = load_recipe(name).network.architecture == "patch"
    changes = {"network.blocks": [1]} if is_dinov2 else {}
    if is_dinov2 or load_recipe(name).dataset == "ccp":  # CCP's labels are MATLAB files
        changes["dataset"] = "lip"
    recipe = load_recipe(name, TINY | changes)
    dataset = load_dataset(recipe.dataset)
    write_training(
        tmp_path / "training",
        layout=[
            paths[0] for paths in (dataset.train.images, dataset.train.labels, dataset.train.ids)
        ],
    )
    model = train(name, **changes)
    before, after = (
        initial_network(recipe, card_of(recipe, dataset), pretrained=False).state_dict(),
        load_file(model),
    )
    assert all(tensor.isfinite().all() for tensor in after.values())
    first = "backbone.patches.weight" if is_dinov2 else "backbone.stem.0.conv.weight"
    assert torch.equal(before[first], after[first]) == recipe.network.frozen
    assert not all(torch.equal(before[key], after[key]) for key in after if key.endswith("weight"))
    assert 0 < log_of(model)[-1]["loss"] < 20
    assert human_parsers.load(model).model.class_names == dataset.classes


@pytest.mark.parametrize(
    "name", [n for n in builtin_recipes() if "baseline" not in n and not n.startswith("dinov2")]
)
def test_a_recipe_differs_from_its_baseline_in_augmentation_alone(name):
    baselines = [b for b in builtin_recipes() if b.endswith("baseline")]
    baseline = max((b for b in baselines if name.startswith(b.removesuffix("baseline"))), key=len)
    ours, theirs = (
        load_recipe(n).model_dump(exclude={"name", "description", "format_version"})
        for n in (name, baseline)
    )
    assert [key for key in ours if ours[key] != theirs[key]] == ["augment"]


def test_a_long_list_of_held_out_ids_is_told_briefly():
    held_out = load_recipe("small-baseline", {"exclude": list("abcdefgh")})
    told = differences(load_recipe("small-baseline"), held_out)
    assert told == ["exclude: [] → [a, b, c, d, e and 3 more]"]


@pytest.mark.slow
def test_a_resume_is_exact_also_across_a_self_correction_cycle(train, monkeypatch):
    settings = CYCLES | {"steps": 8}
    monkeypatch.setattr("heteraug.training.loop.SECONDS_BETWEEN_CHECKPOINTS", 0)
    whole, real = train(out="whole", **settings), Learner.step
    assert "kl_logits" in log_of(whole)[-1]
    assert "ce_logits" in log_of(whole)[0]
    stops = [3, 5, 7]  # before, at and after the first cycle, each in the middle of an epoch

    def step(self, *arguments):
        if stops and self.steps_done == stops[0]:
            raise KeyboardInterrupt(stops.pop(0))
        return real(self, *arguments)

    monkeypatch.setattr(Learner, "step", step)
    while stops:
        with pytest.raises(KeyboardInterrupt):
            train(**settings)
    resumed = train(**settings)
    assert same_weights(whole, resumed)
    assert [line["loss"] for line in log_of(whole)] == [line["loss"] for line in log_of(resumed)]


def test_a_resume_may_follow_the_hint_for_a_full_gpu_and_records_it(train, monkeypatch):
    settings, real = OWN | {"batch_size": 4, "steps": 3}, Learner.step

    def step(self, *arguments):
        if self.steps_done == 1 and self.recipe.accumulate == 1:
            raise torch.OutOfMemoryError
        return real(self, *arguments)

    monkeypatch.setattr(Learner, "step", step)
    with pytest.raises(InputError, match="--set accumulate=2"):
        train(**settings)
    train(**settings, accumulate=2)
    recipe = train(**settings, accumulate=2, description="Reworded").with_name("recipe.toml")
    assert recipe.read_text().count("# Changed on resuming: accumulate: 1 → 2\n") == 1
    with pytest.raises(InputError, match="accumulate: 2 → 1"):
        train(**settings)  # it is finished, and was not trained so


@pytest.mark.slow
def test_a_run_says_how_it_departs_and_ends_with_its_result(source, tmp_path):
    bench = benchmark_builder.build("lip", source=source, out=tmp_path / "b", corruptions=["fog"])
    run = tmp_path / "run"
    command = [
        "train",
        "ce2p-lip-heteraug",
        "--source",
        write_training(source),
        "--out",
        run,
        "--benchmark",
        bench.path,
        *flags(TINY),
    ]
    assert "network.depth: 101 → 18" in invoke(main, *command).stderr
    names = {
        "recipe.toml",
        "data.sha256",
        "metrics.jsonl",
        "tensorboard",
        "checkpoint.pt",
        "model.safetensors",
        "result.h5",
    }
    assert {path.name for path in run.iterdir()} == names
    assert load_recipe(run / "recipe.toml") == load_recipe("ce2p-lip-heteraug", TINY)
    again = evaluator.run(bench, run / "model.safetensors", flip=True, geometry="paper")
    assert evaluator.read_result(run / "result.h5").metrics().equals(again.metrics())
    assert "trained already" in invoke(main, *command).stderr


def test_a_users_recipe_can_name_their_own_network(train, bench, tmp_path):
    shutil.copy(models.__file__, tmp_path / "mine.py")
    lines = [
        'extends = "ce2p-lip-heteraug"',
        'network.architecture = "mine.py:small"',
        "loss = { decoder = 0, edge = 0 }",
    ]
    (tmp_path / "mine.toml").write_text("\r\n".join(lines), encoding="utf-8-sig")
    model = train(
        tmp_path / "mine.toml", benchmark=bench, accumulate=2, batch_size=4, precision="bf16"
    )
    assert evaluator.read_result(model.with_name("result.h5")).complete
    with pytest.raises(InputError, match=r"--model mine\.py:small --weights"):
        human_parsers.load(model)


def test_batches_with_no_labelled_pixel_leave_finite_weights(train, tmp_path):
    for index in range(5):
        save(
            tmp_path / f"training/train_segmentations/t{index}.png",
            patches(36 + index % 3, 44 - index % 4) | 255,
        )
    model = train(**OWN, **CYCLES, steps=6)
    assert all(tensor.isfinite().all() for tensor in load_file(model).values())


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"batch_size": 1}, "batch norm on a pooled value needs 2"),
        ({"batch_size": 6}, "do not fill"),
        ({"accumulate": 3}, "multiple of 3"),
        ({"optimizer.learning_rat": 1}, "optimizer.learning_rat: unknown key"),
        ({"network.pretrained": "absent.pth"}, "do not exist"),
        (OWN | {"loss.edge": 1}, "loss.edge = 0"),
        (OWN | {"optimizer.learning_rate": 1e38, "steps": 6}, "NaN or infinite"),
    ],
)
def test_a_training_that_cannot_work_is_refused(train, changes, cause):
    with pytest.raises(InputError, match=cause):
        train(**changes)


def test_training_ids_that_are_in_the_benchmark_are_refused(train, bench, tmp_path):
    write_split(
        tmp_path / "training",
        ["t0", "b_1"],
        images="train_images",
        labels="train_segmentations",
        listing="train_id.txt",
    )
    with pytest.raises(InputError, match=r"also in the benchmark.*b_1"):
        train(benchmark=bench)
    assert not (tmp_path / "run").exists()


def test_a_folder_of_another_recipe_or_other_data_is_never_mixed(train, tmp_path):
    weights = train(**OWN).read_bytes()
    with pytest.raises(InputError, match="seed: 0 → 1"):
        train(**OWN, seed=1)
    write_training(tmp_path / "training", 4)
    with pytest.raises(InputError, match="the training images"):
        train(**OWN)
    assert (tmp_path / "run/model.safetensors").read_bytes() == weights


SPY = """
import os, sys, torch, heteraug
from heteraug.cli import main
from heteraug.training.learner import Learner

def correct(self, batches, real=Learner.correct):
    real(self, batches)
    seen = self.inputs.augment(torch.linspace(0, 1, 768).view(4, 3, 8, 8), 0)
    weights = torch.cat([p.flatten() for p in self.network.parameters()])
    torch.save([weights, seen], f"{sys.argv[0]}.{os.environ['RANK']}")

Learner.correct = correct
main()
"""


@pytest.mark.slow
def test_two_ranks_keep_equal_parameters_and_draw_different_augmentations(source, tmp_path):
    bench = benchmark_builder.build("lip", source=source, out=tmp_path / "b", corruptions=["fog"])
    (tmp_path / "spy.py").write_text(SPY)
    settings = TINY | CYCLES | {"batch_size": 8, "accumulate": 2, "steps": 3}
    options = [
        "--source",
        write_training(source, 8),
        "--out",
        tmp_path / "run",
        "--benchmark",
        bench.path,
        "--device",
        "cpu",
    ]
    torchrun(tmp_path / "spy.py", "train", "schp-lip-heteraug", *options, *flags(settings))
    first, second = (torch.load(tmp_path / f"spy.py.{rank}") for rank in (0, 1))
    assert torch.equal(first[0], second[0])
    assert not torch.allclose(first[1], second[1])
    assert len(evaluator.read_result(tmp_path / "run/result.h5").counts) == 6


@pytest.mark.slow
@pytest.mark.parametrize("depth", [18, 50])
def test_imagenet_weights_from_the_hub_give_the_features_of_transformers_resnet(depth):
    import transformers
    from huggingface_hub import hf_hub_download

    name = f"timm/resnet{depth}.a1_in1k"
    try:
        state = load_file(hf_hub_download(name, "model.safetensors"))
    except OSError:
        pytest.skip("the Hugging Face hub cannot be reached")
    recipe = load_recipe("small-baseline", {"network.depth": depth, "network.pretrained": name})
    ours = initial_network(recipe, card_of(recipe, load_dataset(recipe.dataset)), pretrained=True)

    basic = {"layer_type": "basic", "depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512]}
    theirs = transformers.ResNetModel(transformers.ResNetConfig(**basic if depth == 18 else {}))

    def timm_key(key):
        words = key.replace("convolution", "conv").replace("normalization", "bn").split(".")
        if words[0] == "embedder":
            return f"{words[2]}1.{words[-1]}"
        block = f"layer{int(words[2]) + 1}.{words[4]}"
        if words[5] == "shortcut":
            return f"{block}.downsample.{int(words[6] == 'bn')}.{words[-1]}"
        return f"{block}.{words[7]}{int(words[6]) + 1}.{words[-1]}"

    theirs.load_state_dict({key: state[timm_key(key)] for key in theirs.state_dict()})
    inputs = torch.randn(1, 3, 64, 64)
    expected = theirs.eval()(inputs, output_hidden_states=True).hidden_states[3]
    assert torch.allclose(ours.backbone.eval()(inputs)[2], expected, atol=1e-3)


def test_make_table_names_only_recipes_that_exist():
    tables = (
        "lip atr pascal chain model-aware composition components voc small medium resnet18 frozen"
    )
    named = set()
    for table in tables.split():
        plan = subprocess.check_output(
            ["make", "-n", "table", f"TABLE={table}", "SOURCE=s", "BENCH=b"], cwd=ROOT, text=True
        )
        named |= {line.split()[0] for line in plan.split("heteraug train ")[1:]}
    assert named <= set(builtin_recipes())
    assert len(named) > 25
