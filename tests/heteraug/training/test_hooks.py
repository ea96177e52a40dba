"""A researcher's own augmentations and losses."""

import shutil
from functools import partial

import pytest
import torch
from safetensors.torch import load_file

import evaluator
import heteraug
from heteraug.recipes import load_recipe
from manifests import InputError, InputWarning
from tests import models
from tests.heteraug.tiny import (
    OWN,
    PLAIN,
    TINY,
    flags,
    log_of,
    same_weights,
    stopping_at,
    write_training,
)
from tests.support import torchrun, write_split

pytestmark = pytest.mark.filterwarnings("ignore::manifests.InputWarning")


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


@pytest.mark.slow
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
        heteraug.train(PLAIN, augment=relabelled, resume=True, **options)
    with pytest.raises(InputError, match=r"must return \(images, labels\)"):
        heteraug.train(
            PLAIN, augment=lambda images, *_: images, **options | {"out": tmp_path / "bad"}
        )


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
def test_a_function_in_memory_counts_as_changed_unless_resume_is_given(make, tmp_path):
    options = {"source": write_training(tmp_path / "s"), "out": tmp_path / "run", "set": TINY | OWN}
    model = heteraug.train(PLAIN, augment=make(0.1), **options)
    with pytest.raises(InputError, match=r"may have changed.*resume=True"):
        heteraug.train(PLAIN, augment=make(0.1), **options)
    assert heteraug.train(PLAIN, augment=make(0.1), resume=True, **options) == model


TWO_HOOKS = """
def dimmed(images, labels, generator):
    return images / 2, labels
def squared(images, labels, generator):
    return images**2, labels
"""


def test_a_renamed_project_resumes_and_reordered_hooks_do_not(tmp_path, monkeypatch):
    def train(project, order=("dimmed", "squared")):
        folder = tmp_path / project
        settings = TINY | OWN | {"steps": 5, "network.architecture": f"{folder}/net.py:small"}
        settings["augment.custom"] = [f"{folder}/hooks.py:{name}" for name in order]
        return heteraug.train(PLAIN, source=folder / "s", out=folder / "run", set=settings)

    for project in ("whole", "old"):
        write_training(tmp_path / project / "s")
        (tmp_path / project / "hooks.py").write_text(TWO_HOOKS)
        shutil.copy(models.__file__, tmp_path / project / "net.py")
    whole = train("whole")
    with stopping_at(3, monkeypatch):
        train("old")
    (tmp_path / "old").rename(tmp_path / "new")
    for name in ("recipe.toml", "code.json"):
        text = (tmp_path / "new/run" / name).read_text()
        assert '"../hooks.py:dimmed"' in text and str(tmp_path) not in text
    moved = load_recipe(tmp_path / "new/run/recipe.toml")
    assert moved.network.architecture == f"{tmp_path}/new/net.py:small"
    with pytest.raises(InputError, match=r"differs in: augment\.custom"):
        train("new", ("squared", "dimmed"))
    assert same_weights(train("new"), whole)


@pytest.mark.parametrize(
    ("hook", "message"),
    [
        ({"augment": lambda x, y, _: (255 * x, y)}, "must return pixels from 0 to 1"),
        ({"augment": lambda x, y, _: (x, y.masked_fill(y == 1, -100))}, "gives the label -100"),
        ({"augment": lambda x, y, _: (x / 255, y)}, "must return pixels from 0 to 1"),
        ({"augment": lambda x, y, _: (x, y + 20)}, "Labels are 0 to 19"),
        ({"loss": lambda _, x, heads, y: {"a": heads["logits"].mean().detach()}}, "no gradient"),
    ],
)
def test_a_hook_with_wrong_values_is_refused_at_the_first_step(hook, message, tmp_path):
    options = {"source": write_training(tmp_path / "s"), "set": TINY | OWN | {"steps": 1}}
    with pytest.raises(InputError, match=message):
        heteraug.train(PLAIN, out=tmp_path / "run", **options, **hook)


def test_unclamped_noise_and_a_term_that_is_only_logged_are_allowed(tmp_path):
    def loss(network, inputs, heads, labels):
        return {"size": heads["logits"].square().mean(), "seen": labels.float().mean()}

    options = {"source": write_training(tmp_path / "s"), "out": tmp_path / "run", "set": TINY | OWN}
    with pytest.warns(InputWarning, match="gives seen with no gradient"):
        model = heteraug.train(
            PLAIN, augment=lambda x, y, _: (x + torch.randn_like(x), y), loss=loss, **options
        )
    assert "seen" in log_of(model)[0]


def test_runs_with_functions_in_memory_are_not_taken_for_seeds_in_silence(bench, tmp_path):
    options = {"source": write_training(tmp_path / "s"), "set": TINY | OWN, "benchmark": bench}
    for gain in (1, 0.1):
        hook = partial(dimmed, gain=gain)
        heteraug.train(PLAIN, augment=hook, out=tmp_path / f"runs/{gain}", **options)
    with pytest.warns(InputWarning, match="nothing shows that only their seeds differ"):
        evaluator.report(tmp_path / "runs", seeds=True)
