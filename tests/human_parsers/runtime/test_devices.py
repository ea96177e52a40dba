"""The caller's state, and what a device says when it cannot do the work."""

from unittest import mock

import pytest
import torch
from torch import nn

import benchmark_builder
import evaluator
import human_parsers
from human_parsers.runtime.devices import choose_device, to_device
from manifests import InputError
from manifests.support.console import note_once
from tests import models, scenes
from tests.models import logits_of
from tests.support import patches, photo, same_counts, save

pytestmark = pytest.mark.filterwarnings("ignore::manifests.InputWarning")

AREA = models.PLAIN | {"resize": "stretch", "size": 30, "interpolation": "opencv-area"}


def test_the_callers_autocast_changes_no_logit_and_no_count(bench):
    def outcome():
        parser = human_parsers.load(models.redness(), preprocessing=AREA, device="cpu")
        logits = logits_of(parser, parser.inputs([torch.tensor(photo())[None]]))
        return logits, evaluator.run(bench, parser, corruptions=[])

    expected = outcome()
    with torch.autocast("cpu", torch.bfloat16):
        logits, result = outcome()
        assert torch.is_autocast_enabled("cpu")
    assert torch.equal(logits, expected[0])
    assert same_counts(result, expected[1])


def test_the_callers_current_gpu_is_chosen_and_left_current(monkeypatch):
    answers = {"is_available": True, "is_initialized": True, "device_count": 4, "current_device": 2}
    answers["get_arch_list"] = []  # a CUDA build of torch would go on to ask the driver
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, mock.Mock(return_value=answer))
    monkeypatch.setattr(torch.cuda, "set_device", mock.Mock(side_effect=AssertionError))
    assert [choose_device(name).index for name in ("auto", "cuda", "cuda:1")] == [2, 2, 1]
    monkeypatch.setenv("LOCAL_RANK", "3")
    assert choose_device().index == 3


@pytest.mark.parametrize(("device", "waits"), [("cuda", False), ("mps", True)])
def test_only_a_copy_to_cuda_is_not_waited_for(device, waits):
    values = mock.Mock()
    to_device(values, torch.device(device))
    assert values.to.call_args.kwargs == {"non_blocking": not waits}


class Limited(nn.Module):
    """`models.redness`, on a device that fails for more than `most` images."""

    batches = []

    def __init__(self, most, error):
        super().__init__()
        self.inner = models.redness()
        self.most = most
        self.error = error

    def forward(self, images):
        self.batches.append(len(images))
        if len(images) > self.most:
            raise self.error
        return self.inner(images)


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 12.00 GiB"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
        Exception(
            "[ONNXRuntimeError] : 6 : Failed to allocate memory for requested buffer of size 9"
        ),
    ],
)
def test_a_batch_that_does_not_fit_is_halved_and_never_tried_again(bench, tmp_path, error):
    Limited.batches.clear()
    options = {"corruptions": ["fog", "snow"], "save_predictions": tmp_path}
    result = evaluator.run(bench, Limited(3, error), preprocessing=AREA, batch_size=22, **options)
    whole = evaluator.run(bench, models.redness(), preprocessing=AREA, corruptions=["fog", "snow"])
    assert same_counts(result, whole)
    assert same_counts(evaluator.score(bench, tmp_path, partial=True), whole)
    assert [size for size in Limited.batches if size > 3] == [22, 11, 5]


@pytest.mark.parametrize(
    "error",
    [
        NotImplementedError(
            "The operator 'aten::grid_sampler_2d_backward' is not currently implemented for the "
            "MPS device. If you want this op to be considered for addition please comment on it"
        ),
        RuntimeError("MPS: Unsupported Border padding mode"),
    ],
)
def test_an_operation_that_mps_lacks_is_named(bench, error):
    with pytest.raises(InputError, match=r"lacks an operation on mps: .*(backward|Border).*cpu"):
        evaluator.run(bench, Limited(0, error), preprocessing=AREA)


@pytest.fixture
def gpu(monkeypatch):
    """Return a function that pretends one GPU of some compute capability is there."""

    def pretend(capability, built=("sm_75", "sm_80", "sm_90")):
        answers = {
            "is_available": True,
            "device_count": 1,
            "get_device_name": "the GPU",
            "get_device_capability": capability,
            "get_arch_list": list(built),
        }
        for name, answer in answers.items():
            monkeypatch.setattr(torch.cuda, name, mock.Mock(return_value=answer))

    return pretend


@pytest.mark.parametrize(
    ("capability", "built", "expected"),
    [
        ((6, 1), ["sm_75", "sm_90"], "cpu"),
        ((12, 0), ["sm_75", "sm_90"], "cpu"),
        ((8, 9), ["sm_75", "sm_86"], "cuda"),
        ((12, 0), ["sm_90", "compute_90"], "cuda"),
        ((12, 0), ["sm_100", "sm_120"], "cuda"),
        ((9, 4), ["gfx942"], "cuda"),
    ],
)
def test_auto_takes_the_cpu_if_torch_has_no_kernels_for_the_gpu(capability, built, expected, gpu):
    gpu(capability, built)
    assert choose_device().type == expected


def test_a_gpu_with_no_kernels_is_named_and_refused_if_it_is_asked_for(gpu, notes):
    gpu((6, 1))
    note_once.cache_clear()
    choose_device()
    assert "has no kernels for the GPU, so the CPU is used" in notes()
    with pytest.raises(InputError, match="has no kernels for the GPU"):
        choose_device("cuda")


@pytest.mark.slow
def test_auto_runs_an_onnx_model_on_the_cpu_without_onnxruntime_gpu(
    gpu, tmp_path, notes, monkeypatch
):
    torch.onnx.export(models.redness().eval(), (torch.zeros(1, 3, 36, 44),), tmp_path / "m.onnx")
    gpu((8, 0))
    monkeypatch.setattr("onnxruntime.get_available_providers", lambda: ["CPUExecutionProvider"])
    parser = human_parsers.load(tmp_path / "m.onnx", preprocessing=models.PLAIN)
    assert parser.device.type == "cpu" and "runs on the CPU" in notes()
    assert (parser(photo()) == models.by_redness(photo())).all()


def test_a_large_image_that_does_not_fit_leaves_the_batches_of_small_ones_whole(source, tmp_path):
    save(source / "val_images/a.jpg", photo(90, 90))
    save(source / "val_segmentations/a.png", patches(90, 90))
    bench = benchmark_builder.build("lip", source=source, out=tmp_path / "b", corruptions="fog")
    batches = []

    def limited(inputs):
        batches.append(len(inputs))
        if inputs.numel() > 3 * 3 * 90 * 90:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return inputs

    network = nn.Sequential(scenes.ByColour(limited), nn.Conv2d(4, 20, 1))
    evaluator.run(bench, network, preprocessing=models.PLAIN, batch_size=6)
    assert [size for size in batches if size > 2] == [6, 3, 3, 6, 6]
