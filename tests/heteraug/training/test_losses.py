import json

import numpy as np
import pytest
import torch

from heteraug.recipe import Loss
from heteraug.recipes import load_recipe
from heteraug.training.losses import SelfCorrection, edge_target, loss_terms
from heteraug.training.lovasz import _slopes_in_one_sort, lovasz_softmax
from heteraug.training.schedule import LRSchedule
from tests.support import NETWORKS, needs_shared


@pytest.fixture
def original():
    arrays = np.load(NETWORKS / "training.npz")
    tensors = {name: torch.from_numpy(arrays[name]) for name in arrays}
    return tensors, json.loads((NETWORKS / "training.json").read_text())


@needs_shared
def test_the_edge_target_is_the_originals(original):
    tensors, _ = original
    assert torch.equal(edge_target(tensors["label"].long()), tensors["edge_target"].long())


@needs_shared
@pytest.mark.parametrize(
    ("recipe", "case"),
    [
        ("schp-lip-baseline", "cycle_0"),
        ("schp-lip-baseline", "cycle_2_keeping_255"),
        ("ce2p-lip-baseline", None),
    ],
)
def test_terms_totals_and_gradients_are_the_originals(original, recipe, case):
    tensors, values = original
    expected = values["schp_loss"][case] if case else values["ce2p_loss"]
    names = {"logits": "fused", "decoder": "decoder", "edge": "edge"}
    heads = {ours: tensors[theirs].requires_grad_() for ours, theirs in names.items()}
    teacher = {"logits": tensors["teacher_fused"], "edge": tensors["teacher_edge"]}
    correction = SelfCorrection(teacher, 2) if case == "cycle_2_keeping_255" else None
    terms = loss_terms(
        heads,
        tensors["label"].long(),
        load_recipe(recipe).loss,
        align_corners=True,
        correction=correction,
    )
    total = sum(weight * value for weight, value in terms.values())
    total.backward()

    found = {name.replace("logits", "fused"): term.value.item() for name, term in terms.items()}
    wanted = {
        name: v for name, v in expected["terms"].items() if not name.startswith("consistency")
    }
    assert found == pytest.approx(wanted, abs=1e-5)
    assert total.item() == pytest.approx(expected["total"], abs=1e-5)
    norms = {names[name]: head.grad.norm().item() for name, head in heads.items()}
    assert norms == pytest.approx(expected["gradient_l2"], abs=1e-5)


@needs_shared
def test_all_150_learning_rates_are_the_originals(original):
    schedule = LRSchedule(load_recipe("schp-lip-baseline"), steps_per_epoch=7)
    expected = original[1]["schp_learning_rate"]["per_epoch"]
    for step_in_epoch in (0, 6):
        rates = [schedule.learning_rate(7 * epoch + step_in_epoch) for epoch in range(150)]
        assert rates == pytest.approx(expected, rel=1e-6)


def test_cycles_end_after_epoch_100_and_every_ten_more():
    schedule = LRSchedule(load_recipe("schp-lip-baseline"), steps_per_epoch=3)
    ends = [done / 3 for done in range(1, 451) if schedule.ends_cycle(done)]
    assert ends == [100, 110, 120, 130, 140, 150]


def test_the_poly_rate_falls_to_its_floor():
    schedule = LRSchedule(load_recipe("pspnet-voc-baseline"), steps_per_epoch=661)
    assert schedule.learning_rate(0) == pytest.approx(0.01)
    assert schedule.learning_rate(20000) == pytest.approx(1e-4 + 0.0099 * 0.5**0.9)
    assert not schedule.ends_cycle(40000)


@pytest.fixture(params=["of the CPU", "of a GPU"])
def each_lovasz_routine(request, monkeypatch):
    if request.param == "of a GPU":
        monkeypatch.setattr("heteraug.training.lovasz._slopes_class_by_class", _slopes_in_one_sort)


@pytest.mark.parametrize("taught", [False, True])
def test_a_batch_that_is_all_ignored_has_no_loss_and_no_gradient(taught, each_lovasz_routine):
    heads = {
        name: torch.ones(2, 2 if name == "edge" else 5, 4, 4, requires_grad=True)
        for name in ("logits", "decoder", "edge")
    }
    correction = (
        SelfCorrection({name: head.detach() for name, head in heads.items()}, 1) if taught else None
    )
    labels, loss = torch.full((2, 8, 8), 255), Loss(decoder=1, edge=1, lovasz=0.5)
    terms = loss_terms(heads, labels, loss, align_corners=True, correction=correction)
    total = sum(term.value for term in terms.values())
    total.backward()
    assert total == 0
    assert all((head.grad == 0).all() for head in heads.values())


@pytest.mark.parametrize("classes", [2, 7, 150])
def test_lovasz_of_certain_predictions_is_one_minus_the_mean_iou(classes, each_lovasz_routine):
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


def lovasz_by_its_definition(logits, labels):
    """Sum each sorted error times the rise in 1 − IoU that its pixel causes, in float64."""
    kept = labels != 255
    truth, probabilities = labels[kept], logits.double().softmax(1).movedim(1, -1)[kept]
    losses = []
    for index in truth.unique():
        errors, order = ((truth == index).double() - probabilities[:, index]).abs().sort(0, True)
        members = (truth == index)[order].double()
        iou = (members.sum() - members.cumsum(0)) / (members.sum() + (1 - members).cumsum(0))
        losses.append(errors @ (1 - iou).diff(prepend=iou.new_zeros(1)))
    return torch.stack(losses).mean()


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_lovasz_and_its_gradient_follow_the_definition(layout, each_lovasz_routine):
    torch.manual_seed(0)
    labels = torch.tensor([0, 1, 1, 3, 4, 255])[torch.randint(6, (3, 9, 7))]  # class 2 is absent
    logits = (3 * torch.randn(3, 5, 9, 7)).contiguous(memory_format=layout).requires_grad_()
    ours, expected = lovasz_softmax(logits, labels), lovasz_by_its_definition(logits, labels)
    assert ours.item() == pytest.approx(expected.item(), abs=1e-6)
    gradients = [torch.autograd.grad(loss, logits)[0] for loss in (ours, expected)]
    torch.testing.assert_close(*gradients, atol=1e-7, rtol=1e-4)
