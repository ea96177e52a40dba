import numpy as np
import pytest
import torch

import evaluator
import human_parsers
from evaluator.attacks import chosen_attacks
from evaluator.cli import main
from evaluator.inference.attacking import attacked
from human_parsers.parser import PredictionOptions
from tests import models
from tests.support import invoke

pytestmark = pytest.mark.filterwarnings("ignore::manifests.InputWarning")

# Three pixels: one right, one wrong, one ignored.
CHANCES = np.array([[0.7, 0.2, 0.1], [0.5, 0.3, 0.2], [0.1, 0.1, 0.8]])
LABEL = torch.tensor([[[0, 1, 255]]])
ONE_HOT = np.array([[1, 0, 0], [0, 1, 0], [0, 0, 0]])


@pytest.mark.parametrize(
    ("attack", "iteration", "weights"),
    [
        (evaluator.PGD(), 3, [1, 1, 0]),
        (evaluator.SegPGD(iterations=10), 0, [1, 0, 0]),
        (evaluator.SegPGD(iterations=10), 4, [0.8, 0.2, 0]),
        (evaluator.CosPGD(), 3, [0.7 / 0.54**0.5, 0.3 / 0.38**0.5, 0]),
    ],
)
def test_each_loss_is_a_weighted_cross_entropy_whose_weights_have_no_gradient(
    attack, iteration, weights
):
    logits = torch.tensor(np.log(CHANCES).T[None, :, None], requires_grad=True)
    loss = attack.loss(logits, LABEL, iteration)
    loss.backward()
    assert loss.item() == pytest.approx(-np.log([0.7, 0.3, 1]) @ weights)
    expected = (CHANCES - ONE_HOT) * np.array(weights)[:, None]
    assert logits.grad[0, :, 0].T.numpy() == pytest.approx(expected)


@pytest.mark.parametrize("kind", [evaluator.PGD, evaluator.SegPGD, evaluator.CosPGD])
@pytest.mark.parametrize(("epsilon", "levels"), [(8 / 255, 8), (0.03, 8), (0.028, 7)])
def test_every_perturbation_reaches_its_bound_and_stays_within_it(bench, kind, epsilon, levels):
    parser = human_parsers.load(models.redness(), preprocessing=models.PLAIN, device="cpu")
    images = [torch.tensor(bench.image(i))[None] for i in bench.ids]
    labels = [torch.tensor(bench.label(i)) for i in bench.ids]
    attack = kind(epsilon=epsilon, step=0.01, iterations=6)
    changed = attacked(parser, PredictionOptions(), attack, bench.ids, images, labels).images
    for before, after in zip(images, changed, strict=True):
        assert (after.int() - before).abs().max() == levels


def test_three_attacks_are_stored_side_by_side_with_their_measures(bench, tmp_path):
    out = tmp_path / "r.h5"
    settings = [f"--set={key}={value}" for key, value in models.PLAIN.items()]
    options = ["--attack=pgd,segpgd,cospgd", "--iterations=4", "--measures=confidence"]
    model = ["--model=tests/models.py:redness", *settings, "--corruptions=clean"]
    invoke(main, "run", bench.path, *model, *options, "--out", out)
    result = evaluator.read_result(out)
    kinds = (evaluator.PGD, evaluator.SegPGD, evaluator.CosPGD)
    assert list(result.attacks) == [kind(iterations=4) for kind in kinds]
    for attack, counts in result.attacks.items():
        assert counts.confusion.trace() < result.counts["clean"].confusion.trace()
        assert result.measures[attack.name]["confidence"].sum() == counts.confusion.sum()
    table = evaluator.report(out, table="attacks", format="markdown")
    assert all(f"| {kind.title} 8/255" in table for kind in kinds)


@pytest.mark.parametrize("kind", [evaluator.PGD, evaluator.SegPGD, evaluator.CosPGD])
@pytest.mark.parametrize(("channels", "last"), [(20, torch.nn.Softmax(1)), (1, torch.nn.Sigmoid())])
def test_a_model_that_gives_probabilities_is_attacked_through_their_logits(
    bench, kind, channels, last
):
    torch.manual_seed(0)
    network = torch.nn.Conv2d(3, channels, 3, padding=1)
    image = torch.tensor(bench.image("a"))[None]
    label = torch.tensor(bench.label("a")) % max(channels, 2)

    def pixels(model):
        parser = human_parsers.load(model, preprocessing=models.PLAIN | {"std": 128}, device="cpu")
        return attacked(
            parser, PredictionOptions(), kind(iterations=3), "a", [image], [label]
        ).images[0]

    assert (pixels(torch.nn.Sequential(network, last)) == pixels(network)).float().mean() > 0.999


def test_kinds_may_be_listed_in_one_string():
    chosen = chosen_attacks("pgd,cospgd", 8 / 255, 2 / 255, [5], 0)
    assert chosen == [evaluator.PGD(iterations=5), evaluator.CosPGD(iterations=5)]
