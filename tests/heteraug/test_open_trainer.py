"""A researcher's own method: hooks, other backbones and weights, schedules, and validation."""

import json
import math
from functools import partial

import pytest
import torch
from safetensors.torch import load_file

import evaluator
import heteraug
from heteraug.recipes import load_recipe
from heteraug.training.initial_network import card_of, initial_network
from heteraug.training.learner import Learner
from heteraug.training.losses import consistency, lovasz_softmax
from heteraug.training.optimizers import build_optimizer, settle_fusion
from heteraug.training.schedule import LRSchedule
from human_parsers.networks.published_names import resnet_names
from human_parsers.networks.resnet import ResNet
from human_parsers.transforms.preprocessing import IMAGENET_MEAN, IMAGENET_STD
from human_parsers.transforms.warping import Normaliser
from manifests import InputError, InputWarning
from manifests.sources.datasets import load_dataset
from manifests.support import parallel
from tests import models
from tests.heteraug.tiny import OWN, TINY, flags, log_of, same_weights, write_training
from tests.operations import Operations
from tests.support import TIMM_SETUP, photo, python, torchrun, write_split

pytestmark = pytest.mark.filterwarnings("ignore::manifests.InputWarning")

PLAIN = "ce2p-lip-baseline"
HOOKS = """
import os, torch
def relabelled(images, labels, generator):
    assert images.shape[1] == 3 and 0 <= images.min() and images.max() <= 1
    noise = torch.rand(images.shape, generator=generator, device=images.device)
    with open(f"{__file__}.{os.environ.get('RANK', 0)}", "a") as draws:
        print(noise.sum().item(), file=draws)
    return noise, torch.full_like(labels, 11)
def favouring(network, inputs, heads, labels):
    again = network(inputs.flip(3))
    return {"favour": -10 * (heads["logits"] + again)[:, 12].mean()}
"""


@pytest.fixture
def hooks(tmp_path):
    (tmp_path / "hooks.py").write_text(HOOKS)
    return {
        "augment.custom": f"{tmp_path}/hooks.py:relabelled",
        "loss.custom": f"{tmp_path}/hooks.py:favouring",
    }


def favourites(model):
    """The two classes whose biases have grown most. No label has 11 or 12."""
    torch.manual_seed(0)
    return set((load_file(model)["3.bias"] - models.small(20)[3].bias).topk(2).indices.tolist())


def stopping_at(step, monkeypatch):
    stops, real = [step], Learner.step

    def stopping(self, *arguments):
        if self.steps_done in stops:
            raise KeyboardInterrupt(stops.pop())
        return real(self, *arguments)

    monkeypatch.setattr(Learner, "step", stopping)
    return pytest.raises(KeyboardInterrupt)


def test_both_hooks_teach_and_a_resume_is_exact_until_their_file_changes(
    train, hooks, tmp_path, monkeypatch
):
    settings = OWN | hooks | {"steps": 5}
    whole = train(PLAIN, "whole", **settings)
    assert favourites(whole) == {11, 12}
    assert "favour" in log_of(whole)[-1]
    assert len(set((tmp_path / "hooks.py.0").read_text().split())) == 5
    with stopping_at(3, monkeypatch):
        train(PLAIN, **settings)
    (tmp_path / "hooks.py").write_text(HOOKS + "# edited")
    with pytest.raises(InputError, match=r"hooks\.py:relabelled, which has changed"):
        train(PLAIN, **settings)
    (tmp_path / "hooks.py").write_text(HOOKS)
    assert same_weights(train(PLAIN, **settings), whole)


def test_under_two_ranks_both_hooks_teach_with_draws_of_their_own(hooks, tmp_path):
    settings = TINY | OWN | hooks | {"steps": 3, "batch_size": 4, "validation.every": 1}
    source = write_split(write_training(tmp_path / "source"), "ab")
    torchrun(
        "-m",
        "heteraug",
        "train",
        PLAIN,
        "--source",
        source,
        "--out",
        tmp_path / "run",
        "--device",
        "cpu",
        *flags(settings),
    )
    assert favourites(tmp_path / "run/model.safetensors") == {11, 12}
    first, second = ((tmp_path / f"hooks.py.{rank}").read_text().split() for rank in (0, 1))
    assert len({*first, *second}) == 6
    assert "validation_miou" in log_of(tmp_path / "run/model.safetensors")[0]


def test_hooks_may_be_functions_and_are_then_part_of_the_run_too(tmp_path):
    def relabelled(images, labels, generator):
        return images, torch.full_like(labels, 11)

    def favouring(network, inputs, heads, labels):
        return {"favour": -10 * heads["logits"][:, 12].mean()}

    options = {
        "source": write_training(tmp_path / "source"),
        "out": tmp_path / "run",
        "set": TINY | OWN,
    }
    assert favourites(heteraug.train(PLAIN, augment=[relabelled], loss=favouring, **options)) == {
        11,
        12,
    }
    with pytest.raises(InputError, match="favouring, which has changed"):
        heteraug.train(PLAIN, augment=relabelled, **options)
    with pytest.raises(InputError, match=r"must return \(images, labels\)"):
        heteraug.train(
            PLAIN, augment=lambda images, *_: images, **options | {"out": tmp_path / "bad"}
        )


def test_an_edited_factory_is_named_by_the_trainer_and_by_a_run(train, bench, tmp_path):
    (tmp_path / "net.py").write_text("from tests.models import small\n")
    factory = f"{tmp_path}/net.py:small"
    model = train(PLAIN, **OWN | {"network.architecture": factory})
    (tmp_path / "net.py").write_text("from tests.models import small  # edited\n")
    with pytest.raises(InputError, match=r"net\.py:small, which has changed"):
        train(PLAIN, **OWN | {"network.architecture": factory})
    with pytest.warns(InputWarning, match=r"net\.py has changed since"):
        evaluator.run(bench, factory, weights=model, corruptions=[])


def test_validation_is_the_evaluators_score_changes_nothing_and_an_unfinished_run_loads(
    train, bench, tmp_path, monkeypatch
):
    settings = {"steps": 4, "evaluation.flip": False, "evaluation.geometry": "exact"}
    with stopping_at(3, monkeypatch):
        train(PLAIN, **settings)
    with pytest.warns(InputWarning, match="has not ended"):
        early = evaluator.run(bench, tmp_path / "run", corruptions=[])
    write_split(tmp_path / "training", bench.ids)
    watched = train(PLAIN, "watched", **settings, **{"validation.every": 1})
    last = evaluator.run(bench, watched, corruptions=[])
    expected = [result.metrics()["miou"].item() for result in (early, last)]
    assert [line["validation_miou"] for line in log_of(watched)] == pytest.approx(
        expected, abs=0.02
    )
    assert same_weights(train(PLAIN, **settings), watched)


def test_checkpoints_follow_the_clock_after_the_first_epoch(train, monkeypatch):
    saved = []
    monkeypatch.setattr(
        "heteraug.training.run_folder.RunFolder.save",
        lambda _, state: saved.append(state["learner"]["steps_done"]),
    )
    train(PLAIN, **OWN, steps=10)
    assert saved == [2, 10]


def test_fine_tuning_keeps_all_weights_but_the_classifiers_of_other_classes(train):
    start = train(PLAIN)
    for dataset, changed in (
        ("lip", set()),
        ("cihp", {"decoder_out", "fusion.out"}),
        ("atr", {"decoder_out", "fusion.out"}),
    ):
        recipe = load_recipe(
            PLAIN, TINY | {"network.init": str(start.parent), "dataset": dataset, "seed": 1}
        )
        state = initial_network(
            recipe, card_of(recipe, load_dataset(dataset)), pretrained=True
        ).state_dict()
        assert {
            k.rpartition(".")[0]
            for k, v in load_file(start).items()
            if not torch.equal(v, state[k])
        } == changed
    with pytest.raises(InputError, match="must describe it"):
        train(PLAIN, "other", **{"network.init": str(start), "network.head_width": 0.125})


def test_the_backbone_has_a_rate_of_its_own(train):
    frozen = {"optimizer.backbone_learning_rate": 0}
    recipe = load_recipe(PLAIN, TINY | frozen)
    before = initial_network(recipe, card_of(recipe, load_dataset("lip")), pretrained=False)
    after = load_file(train(PLAIN, **frozen))
    moved = {
        name.split(".")[0]
        for name, value in before.named_parameters()
        if not torch.equal(value, after[name])
    }
    assert ("backbone" in moved, "fusion" in moved) == (False, True)


CONVNEXT = """
import json, timm, heteraug, human_parsers
from safetensors.torch import load_file, save_file
from tests.support import photo
folder, settings = sys.argv[1], json.loads(sys.argv[2])
classifier = timm.create_model("convnext_atto")
save_file(classifier.state_dict(), f"{folder}/imagenet.safetensors")
settings["network.backbone"] = "timm:convnext_atto"
settings["network.pretrained"] = f"{folder}/imagenet.safetensors"
folders = {"source": f"{folder}/source", "out": f"{folder}/run"}
model = heteraug.train("schp-lip-heteraug", **folders, set=settings)
stem = load_file(model)["backbone.model.stem_0.weight"]
moved = (stem - classifier.stem[0].weight.flip(1)).abs().max()
parser = human_parsers.load(model)
print(0 < moved < 0.01, parser(photo()).shape, parser)
"""


def test_a_timm_convnext_starts_from_its_weights_takes_steps_and_loads_with_no_options(tmp_path):
    write_training(tmp_path / "source")
    settings = {key: value for key, value in TINY.items() if key != "network.depth"} | {
        "preprocessing.size": 64,
        "geometry.crop": [64, 64],
    }
    done = python("-c", TIMM_SETUP + CONVNEXT, tmp_path, json.dumps(settings))
    assert "(True) (36, 44) <Parser SCHP (timm:convnext_atto), 20 classes" in done.stdout


@pytest.mark.parametrize(
    "name", ["schp-lip-baseline", PLAIN, "pgecnet-lip-baseline", "small-baseline"]
)
def test_imagenet_weights_give_the_same_features_for_a_recipes_colours(name, tmp_path):
    torch.manual_seed(0)
    trained = ResNet(18, "7x7", output_stride=16, ceil_mode="pgec" in name)
    trained(torch.randn(4, 3, 32, 32))  # moves the norms' statistics
    names = dict(resnet_names(trained, {}))
    state = {
        f"{names[k.rpartition('.')[0]]}.{k.rpartition('.')[2]}": v
        for k, v in trained.state_dict().items()
    }
    torch.save(state, tmp_path / "imagenet.pth")
    network = {
        "depth": 18,
        "stem": "7x7",
        "head_width": 0.0625,
        "pretrained": str(tmp_path / "imagenet.pth"),
    }

    def features(**changes):
        recipe = load_recipe(name, {"network": network | changes})
        ours = initial_network(
            recipe, card_of(recipe, load_dataset(recipe.dataset)), pretrained=True
        )
        return ours.backbone.eval().stem(Normaliser(recipe.preprocessing, "cpu")(pixels))[
            ..., 2:-2, 2:-2
        ]

    pixels = torch.tensor(photo()).permute(2, 0, 1)[None].float()
    statistics = torch.tensor([IMAGENET_MEAN, IMAGENET_STD])[..., None, None]
    expected = trained.eval().stem((pixels / 255 - statistics[0]) / statistics[1])[..., 2:-2, 2:-2]
    torch.testing.assert_close(features(), expected, atol=1e-4, rtol=1e-4)
    assert torch.allclose(features(pretrained_channels="bgr"), expected, atol=0.1) == (
        name == "small-baseline"
    )


def test_warmup_and_cosine_follow_their_formulas():
    for kind, middle in (("poly", 0.5**0.9), ("cosine", 0.5)):
        recipe = load_recipe(
            "small-baseline", {"schedule": {"kind": kind, "warmup": 2}, "epochs": 6}
        )
        rates = [LRSchedule(recipe, 5).learning_rate(step) / 1e-3 for step in (0, 4, 9, 10, 20)]
        assert rates == pytest.approx([0.1, 0.5, 1, 1, middle])


def test_schps_schedule_shrinks_in_proportion():
    short = LRSchedule(
        load_recipe("schp-lip-baseline", {"epochs": 15, "schedule.shrink_from": 150}), 20
    )
    whole = LRSchedule(load_recipe("schp-lip-baseline"), 2)
    assert [short.learning_rate(s) for s in range(300)] == [
        whole.learning_rate(s) for s in range(300)
    ]
    assert [done for done in range(1, 301) if short.ends_cycle(done)] == [*range(200, 301, 20)]


class WithSide(torch.nn.Conv2d):
    def __init__(self, classes):
        super().__init__(3, classes, 1)

    def forward(self, images):
        return {"out": super().forward(images), "aux": super().forward(-images)}


@pytest.mark.parametrize(
    ("recipe", "changes", "message"),
    [
        (PLAIN, {"schedule.cycle_length": 3}, "cycle_length has no effect under poly"),
        (PLAIN, {"augment.mix": False}, "mix has no effect without image_aware"),
        ("schp-lip-baseline", {}, "no self-correction cycle.*shrink_from"),
        (
            PLAIN,
            {"network.architecture": f"{__file__}:WithSide"},
            "ignores the network's outputs .'aux'",
        ),
    ],
)
def test_what_would_have_no_effect_is_said(train, recipe, changes, message):
    with pytest.warns(InputWarning, match=message):
        train(recipe, **OWN | changes)


def test_jobs_reach_the_source_check_and_the_evaluation(bench, tmp_path, monkeypatch):
    seen = []
    monkeypatch.setattr(
        parallel, "_local", lambda work, tasks, jobs: seen.append(jobs) or map(work, tasks)
    )
    monkeypatch.setattr(
        evaluator,
        "run",
        lambda *a, real=evaluator.run, **k: seen.append(k["jobs"]) or real(*a, **k),
    )
    model = heteraug.train(
        PLAIN,
        source=write_training(tmp_path / "s"),
        out=tmp_path / "run",
        set=TINY | OWN,
        benchmark=bench,
        jobs=0,
        name="Mine",
    )
    assert (seen, evaluator.read_result(model.with_name("result.h5")).name) == ([1, 0], "Mine")


def test_a_broken_image_can_be_left_out(train, tmp_path):
    (tmp_path / "training/train_images/t3.jpg").write_text("broken")
    assert log_of(train(PLAIN, **OWN, exclude=["t3"]))[-1]["epoch"] == 1
    with pytest.raises(InputError, match="not in the split: t9"):
        train(PLAIN, **OWN, exclude=["t9"])


def test_the_ceiling_sees_corrupted_images_and_its_result_says_so_by_itself(train, bench):
    ceiling = train(PLAIN, **{"augment.test_corruptions": 1})
    assert not same_weights(ceiling, train(PLAIN, "plain"))
    text = evaluator.report(evaluator.run(bench, ceiling, corruptions=[]), format="csv")
    assert "trained on test corruptions" in text
    tuned = train(PLAIN, "tuned", **{"network.init": str(ceiling)})
    assert evaluator.run(
        bench, tuned, corruptions=[]
    ).provenance.declared.trained_on_test_corruptions


def test_consistency_is_the_mean_divergence_from_the_views_mean_on_labelled_pixels(train):
    views = [torch.tensor([[[[a, 9.0]], [[1 - a, 1.0]]]]).log() for a in (0.5, 0.25, 0.75)]
    expected = 2 / 3 * (0.25 * math.log(0.5) + 0.75 * math.log(1.5))
    assert consistency(views, torch.tensor([[[0, 255]]])).item() == pytest.approx(expected)
    assert (
        log_of(train("ce2p-lip-heteraug", **OWN, **{"loss.consistency": 12}))[-1]["consistency"] > 0
    )


@pytest.mark.parametrize("classes", [2, 7, 150])
def test_lovasz_of_certain_predictions_is_one_minus_the_mean_iou(classes):
    torch.manual_seed(0)
    labels = torch.randint(classes, (2, 20, 20))
    guess = torch.where(torch.rand(2, 20, 20) < 0.7, labels, torch.randint(classes, labels.shape))
    ious = [
        ((guess == c) & (labels == c)).sum() / ((guess == c) | (labels == c)).sum()
        for c in labels.unique()
    ]
    logits = 100.0 * torch.nn.functional.one_hot(guess, classes).permute(0, 3, 1, 2)
    assert lovasz_softmax(logits, labels).item() == pytest.approx(
        1 - torch.stack(ious).mean().item(), abs=1e-5
    )


@pytest.mark.parametrize("cycles", [0, 1])
def test_a_step_reads_no_value_back(cycles):
    augment = {"prime": 1, "waves": 1, "grid_mask": 1, "model_aware": 1}
    recipe = load_recipe("schp-lip-heteraug", TINY | {"augment": augment, "loss.consistency": 1})
    network = initial_network(recipe, card_of(recipe, load_dataset("lip")), pretrained=False)
    learner = Learner(recipe, network, 20, torch.device("cpu"))
    learner.cycles = cycles
    batch = torch.randint(256, (2, 33, 33, 3), dtype=torch.uint8), torch.randint(20, (2, 33, 33))
    with Operations() as operations:
        learner.step(iter([batch]), 1e-3)
    assert (operations.reads, operations.by_name["sort"]) == ({}, 2)


def test_compile_is_used_and_trains_the_same_weights(train, monkeypatch):
    graphs, real = [], torch.compile
    monkeypatch.setattr(
        torch,
        "compile",
        lambda model: real(model, backend=lambda g, _: graphs.append(g) or g.forward),
    )
    assert same_weights(train(PLAIN, **OWN, compile=True), train(PLAIN, "plain", **OWN))
    assert graphs


def dimmed(images, labels, generator, gain):
    return gain * images, labels


class Dimmer:
    def __init__(self, gain):
        self.gain = gain

    def __call__(self, *batch):
        return dimmed(*batch, self.gain)


@pytest.mark.parametrize(
    "make", [lambda g: partial(dimmed, gain=g), lambda g: lambda *b: dimmed(*b, g), Dimmer]
)
def test_a_hooks_settings_are_part_of_the_run(make, tmp_path):
    options = {"source": write_training(tmp_path / "s"), "out": tmp_path / "run", "set": TINY | OWN}
    model = heteraug.train(PLAIN, augment=make(0.1), **options)
    assert heteraug.train(PLAIN, augment=make(0.1), **options) == model
    with pytest.raises(InputError, match="has changed"):
        heteraug.train(PLAIN, augment=make(0.9), **options)


@pytest.mark.parametrize("begun_in", ["fp16", "fp32"])
def test_sgd_under_the_scaler_survives_a_skipped_first_step_and_a_change_of_precision(begun_in):
    network, cpu = torch.nn.Linear(64, 64, bias=False), torch.device("cpu")
    settings = {"optimizer.weight_decay": 0, "optimizer.learning_rate": 0.5}
    begun, optimizer = (
        build_optimizer(load_recipe("schp-lip-baseline", settings | {"precision": p}), network, cpu)
        for p in (begun_in, "fp16")
    )
    optimizer.load_state_dict(begun.state_dict())
    settle_fusion(optimizer)
    scaler, before = torch.amp.GradScaler("cpu"), network.weight.detach().clone()
    for slope in (torch.inf, 1):
        optimizer.zero_grad()
        scaler.scale(slope * network.weight.sum()).backward()
        scaler.step(optimizer)
        scaler.update()
    assert torch.allclose(network.weight, before - 0.5)


@pytest.mark.parametrize(
    ("network", "unread"),
    [
        ({}, []),
        ({"backbone": "timm:resnet18"}, ["depth", "stem"]),
        ({"architecture": "net.py:build"}, ["depth", "stem", "output_stride", "head_width"]),
    ],
)
def test_the_keys_of_other_backbones_and_heads_are_unread(network, unread):
    assert load_recipe(PLAIN, {"network": network}).network.unread_keys == unread
