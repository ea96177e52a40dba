"""A head that trains on features which are computed once."""

import shutil
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file

import evaluator
import human_parsers
from heteraug.training.learner import Learner
from human_parsers.networks.dinov2 import Dinov2
from manifests import InputError
from tests.heteraug.tiny import log_of, same_weights, stopping_at
from tests.models import logits_of
from tests.support import dinov2_or_skip

pytestmark = pytest.mark.filterwarnings("ignore::manifests.InputWarning")

RECIPE = "small-prime"
FROZEN = {
    "dataset": "lip",
    "network.architecture": "patch",
    "network.backbone": "dinov2-small",
    "network.blocks": [1],
    "network.head_channels": 16,
    "network.frozen": True,
    "preprocessing.align_corners": False,
    "steps": 8,
}


@pytest.fixture
def images_seen(monkeypatch):
    seen, forward = [], Dinov2.forward
    monkeypatch.setattr(
        Dinov2, "forward", lambda *given: seen.append(len(given[1])) or forward(*given)
    )
    return seen


def test_the_backbone_runs_once_for_each_view_and_the_head_learns(train, bench, images_seen):
    model = train(RECIPE, **FROZEN | {"views": 2, "steps": 40, "optimizer.learning_rate": 0.02})
    assert sum(images_seen) == 2 * 5
    log = log_of(model)
    assert log[-1]["loss"] < 0.7 * log[0]["loss"]
    assert not model.with_name("views").exists()
    assert (
        evaluator.run(bench, model, corruptions=[]).provenance.run.architecture
        == "Patch head (DINOv2-S)"
    )


def test_a_step_on_a_view_is_the_step_on_its_images(train, monkeypatch):
    """With no augmentation, but for the labels' size."""
    steps, loss = [], Learner._loss

    def recording(self, batch, number):
        features, labels = batch if self.recipe.views else self.features(batch, number)
        steps.append((features.float(), labels))
        return loss(self, batch, number)

    monkeypatch.setattr(Learner, "_loss", recording)
    plain = FROZEN | {"steps": 4, "geometry.crop": [56, 56], "preprocessing.size": 56}
    train("small-baseline", "live", **plain)
    train("small-baseline", "cached", **plain | {"views": 2})
    for (features, labels), (cached, coarse) in zip(steps[:4], steps[4:], strict=True):
        assert torch.allclose(features, cached, atol=5e-3)
        expected = torch.nn.functional.interpolate(
            labels[:, None].float(), 16, mode="nearest-exact"
        )
        assert torch.equal(expected[:, 0], coarse.float())


def test_a_resume_keeps_its_views_and_ends_at_the_same_weights(train, images_seen, monkeypatch):
    whole = train(RECIPE, "whole", **FROZEN, views=2)
    images_seen.clear()
    with stopping_at(5, monkeypatch):
        train(RECIPE, **FROZEN, views=2)
    assert same_weights(whole, train(RECIPE, **FROZEN, views=2))
    assert sum(images_seen) == 2 * 5


def test_another_recipe_in_the_folder_gets_views_of_its_own(train, monkeypatch):
    with stopping_at(0, monkeypatch):
        train(RECIPE, **FROZEN, views=1)
    changed = FROZEN | {"views": 1, "augment.prime": 1.0}
    assert same_weights(train(RECIPE, **changed), train(RECIPE, "fresh", **changed))


def test_a_tuned_backbone_changes_and_a_frozen_one_does_not(train):
    first, tuned, frozen = (
        load_file(train(RECIPE, str(place), **FROZEN | changes))["backbone.patches.weight"]
        for place, changes in enumerate([{"steps": 1}, {"network.frozen": False}, {}])
    )
    assert torch.equal(first, frozen) and not torch.equal(first, tuned)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"views": 1, "network.frozen": False}, "on a frozen backbone"),
        ({"views": 1, "loss.consistency": 12}, "no images for loss.consistency"),
        ({"preprocessing.align_corners": True}, "align_corners = false"),
    ],
)
def test_what_cannot_work_is_refused(train, changes, cause):
    with pytest.raises(InputError, match=cause):
        train(RECIPE, **FROZEN | changes)


def test_views_that_would_fill_the_disk_are_refused(train, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(InputError, match="Make room"):
        train(RECIPE, **FROZEN, views=1)


PUBLISHED = FROZEN | {"views": 1, "steps": 2, "network.pretrained": "dinov2"}


def test_on_the_published_backbone_only_the_head_is_stored(
    train,
):
    backbone = dinov2_or_skip()
    head = train(RECIPE, **PUBLISHED)
    whole = train(RECIPE, "whole", **PUBLISHED | {"network.pretrained": str(backbone)})
    assert {key.partition(".")[0] for key in load_file(head)} == {"head"}
    assert {key.partition(".")[0] for key in load_file(whole)} == {"head", "backbone"}
    inputs = torch.randn(1, 3, 28, 42)
    expected = logits_of(human_parsers.load(whole), inputs)
    for weights in (None, backbone, backbone.parent):
        assert torch.equal(logits_of(human_parsers.load(head, weights=weights), inputs), expected)
    with pytest.raises(InputError, match=r"is damaged or is another file.*facebook/dinov2-small"):
        human_parsers.load(head, weights=whole)
    with pytest.raises(InputError, match="--weights goes with"):
        human_parsers.load(whole, weights=backbone)


def test_other_colours_change_the_backbone_and_so_it_is_stored(train):
    dinov2_or_skip()
    model = train(RECIPE, **PUBLISHED | {"preprocessing.mean": 0.5})
    assert "backbone.patches.weight" in load_file(model)


def test_its_pretraining_is_declared_whatever_a_submission_says(train, bench, tmp_path):
    dinov2_or_skip()
    tuned = train(RECIPE, "tuned", **PUBLISHED | {"network.init": str(train(RECIPE, **PUBLISHED))})
    for typed, recorded in {
        "none": "DINOv2's 142 million",
        "DINOv2 and COCO": "DINOv2 and",
    }.items():
        (tmp_path / "s.toml").write_text(f'extra_data = "{typed}"\n')
        result = evaluator.run(bench, tuned, corruptions=[], submission=tmp_path / "s.toml")
        assert result.provenance.declared.extra_data.startswith(recorded)
