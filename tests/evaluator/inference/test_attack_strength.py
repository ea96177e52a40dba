"""An attack is as strong as its label says, or it is refused."""

import pytest
import torch

import evaluator
from evaluator.cli import main
from manifests import InputError
from tests import scenes
from tests.support import invoke

pytestmark = pytest.mark.filterwarnings("ignore::manifests.InputWarning")


@pytest.fixture(scope="module")
def boxes(tmp_path_factory):
    return scenes.labelled(tmp_path_factory.mktemp("boxes"), count=16, noise=35, corruptions="fog")


def attacked(bench, network=None, **options):
    options = {"attack": "pgd", "iterations": [10]} | options
    result = scenes.run(bench, network or scenes.ByColour(), **options)
    (attack,) = result.attacks
    return attack, result.scores()[attack.name]


@pytest.mark.parametrize("kind", ["pgd", "segpgd", "cospgd"])
@pytest.mark.parametrize(
    "before",
    [
        lambda x: (255 * x).round() / 255,
        lambda x: x.detach(),
        lambda x: (255 * x).byte() / 255,
        torch.no_grad()(lambda x: x * 1),
        lambda x: x.detach() - 0.05 * x,
        lambda x: (255 * x).round() / 255 + 0.05 * x,
    ],
    ids=["rounds", "detaches", "casts", "no_grad", "detaches a part", "rounds a part"],
)
def test_a_model_with_no_gradient_at_its_input_is_refused(before, kind, boxes):
    with pytest.raises(InputError, match="needs the gradient"):
        attacked(boxes, scenes.ByColour(before), attack=kind, iterations=[1], limit=1)


@pytest.mark.parametrize("resize", [{}, {"resize": "letterbox", "size": 41}])
def test_an_attack_runs_inside_inference_mode(resize, boxes):
    with torch.inference_mode():
        inside = attacked(boxes, set=resize, epsilon=0.15)
        assert torch.is_inference_mode_enabled()
    assert inside == attacked(boxes, set=resize, epsilon=0.15)
    assert inside[1] < scenes.run(boxes, scenes.ByColour(), set=resize).scores().clean - 3


def test_a_budget_is_rounded_to_the_nearest_level_and_shown_so(boxes, tmp_path):
    assert attacked(boxes, epsilon=0.031) == attacked(boxes, epsilon=8 / 255)
    assert evaluator.PGD(epsilon=0.031) == evaluator.PGD(epsilon=0.032) == evaluator.PGD()
    settings = [f"--set={key}={value}" for key, value in scenes.UNIT.items()]
    options = ["--attack=pgd", "--iterations=1", "--epsilon=0.0156", "--corruptions=clean"]
    model = f"--model={scenes.__file__}:ByColour"
    invoke(main, "run", boxes.path, model, *settings, *options, "--out", tmp_path / "r.h5")
    assert "PGD 4/255, step 1/255" in evaluator.report(tmp_path, table="attacks", format="markdown")


@pytest.mark.parametrize(("levels", "step"), [(1, 1), (8, 2), (64, 16)])
def test_the_default_step_follows_the_budget(levels, step, boxes):
    attack, score = attacked(boxes, epsilon=levels / 255)
    assert attack == evaluator.PGD(epsilon=levels / 255, step=step / 255)
    assert attack == evaluator.PGD(epsilon=levels / 255)
    # This network is linear, so steps of the whole budget are as strong as any.
    strongest = attacked(boxes, epsilon=levels / 255, step=levels / 255)[1]
    assert score <= strongest + 1


def test_an_attack_fills_its_batches(boxes):
    attacked_batches = []

    def counting(inputs):
        if inputs.requires_grad:
            attacked_batches.append(len(inputs))
        return inputs

    options = {"attack": "pgd,segpgd", "iterations": [1, 3], "corruptions": "fog"}
    full = scenes.run(boxes, scenes.ByColour(counting), batch_size=8, **options)
    # The probe tries one gradient. Then come 16 images, in 2 kinds of attack, for each iteration.
    assert attacked_batches == [1] + [8] * 2 * 2 * (1 + 3)
    single = scenes.run(boxes, scenes.ByColour(), batch_size=1, **options)
    for attack, counts in full.attacks.items():
        assert (counts.correct == single.attacks[attack].correct).all()
