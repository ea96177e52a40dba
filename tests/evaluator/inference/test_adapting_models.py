"""A model whose answer for an image depends on other images is refused."""

import itertools
import warnings

import numpy as np
import pytest
import torch
from torch import nn

import evaluator
from manifests import InputError
from tests import scenes
from tests.support import same_counts

pytestmark = pytest.mark.filterwarnings("ignore::manifests.InputWarning")


@pytest.fixture(scope="module")
def boxes(tmp_path_factory):
    return scenes.labelled(tmp_path_factory.mktemp("boxes"))


class Drifting(nn.Module):
    """Subtracts a running mean of its inputs, which it updates in every `period`-th call."""

    def __init__(self, momentum, period=1):
        super().__init__()
        self.momentum, self.period = momentum, period
        self.mean, self.calls = 0.0, 0

    def forward(self, inputs):
        self.calls += 1
        if self.calls % self.period == 0:
            self.mean += self.momentum * (inputs.mean().item() - self.mean)
        return inputs - self.mean


@pytest.mark.parametrize(("momentum", "period"), [(0.1, 1), (0.0002, 1), (0.1, 12)])
def test_a_network_that_remembers_earlier_images_is_refused(momentum, period, boxes, tmp_path):
    network = scenes.ByColour(Drifting(momentum, period))
    with pytest.raises(InputError, match="--adapt"):
        scenes.run(boxes, network, corruptions="fog", batch_size=1, out=tmp_path / "r.h5")
    assert not (tmp_path / "r.h5").exists()


def test_a_function_that_remembers_earlier_images_is_refused(boxes):
    seen = []

    def remembering(image):
        seen.append(image)
        return scenes.by_colour(np.mean(seen[-3:], 0))

    with pytest.raises(InputError, match=r"state changes.*--adapt"):
        evaluator.run(boxes, remembering, corruptions="fog")


@pytest.mark.parametrize(
    "before",
    [
        lambda x: x - 0.1 * x.mean((0, 2, 3), keepdim=True),
        lambda x: x - 0.01 * x.mean(),
        lambda x: x / x.max(),
        lambda x: x - x.min(),
    ],
)
def test_a_network_that_mixes_in_its_batchs_statistics_is_refused(before, boxes):
    network = scenes.ByColour(before)
    with pytest.raises(InputError, match=r"other images in its batch.*--adapt"):
        scenes.run(boxes, network)


def test_adapting_to_each_image_alone_and_harmless_state_are_accepted(boxes):
    calls = itertools.count()

    def alone(inputs):
        next(calls)
        return inputs - 0.1 * inputs.mean((2, 3), keepdim=True)

    runs = (scenes.run(boxes, scenes.ByColour(alone), batch_size=size) for size in (1, 4))
    assert same_counts(*runs)


def test_a_dynamically_quantised_network_gets_one_image_at_a_time(boxes):
    class PerPixel(nn.Module):
        def __init__(self):
            super().__init__()
            head = scenes.ByColour().head
            self.linear = nn.Linear(3, 4)
            self.linear.weight.data, self.linear.bias.data = head.weight[..., 0, 0], head.bias

        def forward(self, inputs):
            return self.linear(inputs.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)

    with warnings.catch_warnings(action="ignore"):  # torch calls this interface deprecated
        network = torch.ao.quantization.quantize_dynamic(PerPixel())
        options = {"corruptions": "contrast"}
        assert same_counts(*(scenes.run(boxes, network, batch_size=n, **options) for n in (1, 6)))


def test_a_run_says_that_it_switches_batch_norm_to_eval_mode(boxes, notes):
    network = scenes.ByColour(nn.BatchNorm2d(3))
    assert scenes.run(boxes, network).doubts == []
    assert "switched to eval mode" in notes()
    scenes.run(boxes, network.eval())
    assert "eval mode" not in notes()
    network.before.train()  # as a test-time method does on purpose
    assert "switched to eval mode" in scenes.run(boxes, network).doubts[0]


def test_the_counts_of_a_model_that_was_refused_late_are_not_resumed(boxes, tmp_path, notes):
    calls = itertools.count()

    def changing_late(image):
        return scenes.by_colour(image) * (next(calls) < 9)

    options = {"corruptions": "fog", "name": "m", "out": tmp_path / "r.h5"}
    with pytest.raises(InputError, match="state changes"):
        evaluator.run(boxes, changing_late, **options)
    resumed = evaluator.run(boxes, scenes.by_colour, resume=True, **options)
    assert same_counts(resumed, evaluator.run(boxes, scenes.by_colour, corruptions="fog"))
