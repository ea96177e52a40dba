"""Models as other people export them. Each gives the right counts, or the cause."""

import json
import re
import zipfile

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import TensorProto, helper
from torch import nn

import benchmark_builder
import evaluator
import human_parsers
from evaluator.cli import main
from human_parsers.models import onnx_file
from human_parsers.models.cards import Card, write_checkpoint
from human_parsers.parser import PredictionOptions
from manifests import InputError, InputWarning
from tests import models
from tests.models import logits_of
from tests.support import DATA, ROOT, invoke, needs_shared, photo, python, same_counts, write_split

pytestmark = pytest.mark.filterwarnings("ignore")

SIZED = models.PLAIN | {"resize": "stretch", "size": [36, 44]}
EXPORTS = {
    "m.pt": lambda network, x, path: torch.jit.trace(network, x, check_trace=False).save(path),
    "m.pt2": lambda network, x, path: torch.export.save(torch.export.export(network, (x,)), path),
    "m.onnx": lambda network, x, path: torch.onnx.export(
        network,
        (x,),
        path,
        dynamo=False,
        training=torch.onnx.TrainingMode.PRESERVE,
        do_constant_folding=False,
    ),
}


class Around(nn.Module):
    """`models.redness` between two functions."""

    def __init__(self, before=lambda x: x, after=lambda x: x, classes=20):
        super().__init__()
        self.inner, self.before, self.after = models.redness(classes), before, after

    def forward(self, images):
        return self.after(self.inner(self.before(images)))


@pytest.fixture(scope="module")
def one(tmp_path_factory):
    """A benchmark of one image of 36×44 px."""
    folder = tmp_path_factory.mktemp("one")
    source = write_split(folder / "source", "a")
    return benchmark_builder.build(
        "lip", source=source, out=folder / "b", corruptions="fog", severities=1
    )


def is_right(bench, model, settings=SIZED, **options):
    result = evaluator.run(bench, model, preprocessing=settings, **options)
    return same_counts(result, evaluator.run(bench, models.by_redness))


@pytest.mark.parametrize("name", EXPORTS)
@pytest.mark.parametrize(
    ("layer", "batch"), [(nn.BatchNorm2d(3), 1), (nn.BatchNorm2d(3), 2), (nn.Dropout(0.1), 1)]
)
def test_a_model_that_was_exported_in_training_mode_is_refused(one, tmp_path, name, layer, batch):
    EXPORTS[name](
        nn.Sequential(layer, models.redness()).train(),
        torch.rand(batch, 3, 36, 44),
        tmp_path / name,
    )
    with pytest.raises(InputError, match="training mode"):
        evaluator.run(one, tmp_path / name, preprocessing=SIZED)


def test_the_probe_allows_a_kernel_that_differs_in_its_last_bits(one):
    noisy = Around(after=lambda logits: logits * (1 + 1e-7 * torch.randn_like(logits)))
    assert is_right(one, noisy)
    with pytest.raises(InputError, match="other images in its batch"):
        is_right(one, Around(before=lambda x: x - x.mean()))


FORMS = {
    "channels last": (
        Around(lambda x: x.permute(0, 3, 1, 2), lambda y: y.permute(0, 2, 3, 1)),
        torch.zeros(1, 36, 44, 3),
    ),
    "channels last out": (Around(after=lambda y: y.permute(0, 2, 3, 1)), torch.zeros(1, 3, 36, 44)),
    "uint8": (Around(lambda x: x.float()), torch.zeros(1, 3, 36, 44, dtype=torch.uint8)),
    "fp16": (Around(lambda x: x.float()), torch.zeros(1, 3, 36, 44, dtype=torch.float16)),
    "class ids": (Around(after=lambda y: y.argmax(1)), torch.zeros(2, 3, 36, 44)),
    "class ids as floats": (
        Around(after=lambda y: y.argmax(1, keepdim=True).float()),
        torch.zeros(2, 3, 36, 44),
    ),
}


@pytest.mark.parametrize("name", EXPORTS)
@pytest.mark.parametrize("form", FORMS)
def test_any_layout_type_and_form_of_output_runs(one, tmp_path, name, form):
    network, example = FORMS[form]
    EXPORTS[name](network.eval(), example, tmp_path / name)
    assert is_right(one, tmp_path / name)


def test_channels_last_is_announced_and_is_tried_only_after_a_shape_error(one, notes):
    assert is_right(one, FORMS["channels last"][0])
    assert "is given channels last" in notes()
    shapes = []

    def broken(images):
        shapes.append(images.shape[1])
        raise KeyError("a fault of its own")

    with pytest.raises(InputError, match="a fault of its own"):
        is_right(one, Around(broken))
    assert shapes == [3]


def test_bf16_goes_in_and_out_of_onnx_and_is_recorded(one, tmp_path):
    nodes = [
        helper.make_node("Cast", ["x"], ["f"], to=TensorProto.FLOAT),
        helper.make_node("Conv", ["f", "weight", "bias"], ["z"]),
        helper.make_node("Hardmax", ["z"], ["h"], axis=1),
        helper.make_node("Cast", ["h"], ["y"], to=TensorProto.BFLOAT16),
    ]
    x, y = (
        helper.make_tensor_value_info(n, TensorProto.BFLOAT16, ["n", c, 36, 44])
        for n, c in (("x", 3), ("y", 20))
    )
    weights = [
        onnx.numpy_helper.from_array(v.numpy(), k) for k, v in models.redness().state_dict().items()
    ]
    graph = helper.make_graph(nodes, "g", [x], [y], weights)
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8),
        tmp_path / "m.onnx",
    )
    assert is_right(one, tmp_path / "m.onnx", out=tmp_path / "r.h5")
    assert evaluator.read_result(tmp_path / "r.h5").provenance.test_settings.endswith("bf16")


def test_a_file_that_takes_uint8_needs_no_statistics_and_refuses_them(one, tmp_path):
    EXPORTS["m.onnx"](*FORMS["uint8"], tmp_path / "m.onnx")
    assert is_right(one, tmp_path / "m.onnx", {"resize": "native", "channels": "rgb"})
    with pytest.raises(InputError, match="leave out pixel_range"):
        is_right(one, tmp_path / "m.onnx", SIZED | {"mean": 128})


@pytest.mark.parametrize(
    "option", [{"flip": True}, {"scales": [0.5, 1]}, {"attack": "pgd"}, {"set": {"window": 20}}]
)
def test_class_ids_refuse_the_options_that_need_logits(one, option):
    with pytest.raises(InputError, match="needs logits"):
        is_right(one, FORMS["class ids"][0], **option)


def test_class_ids_pass_through_a_class_map_and_stray_ones_are_refused(one):
    backwards = Around(after=lambda y: 19 - y.argmax(1))
    assert is_right(one, backwards, SIZED | {"class_map": [*range(19, -1, -1)]})
    with pytest.raises(InputError, match="outside the benchmark's classes"):
        is_right(one, Around(after=lambda y: y.argmax(1) + 15))


@pytest.mark.parametrize(
    "finish", [lambda x: x, torch.sigmoid, lambda x: x > 0, lambda x: x.sigmoid()[:, 0]]
)
def test_one_channel_for_two_classes_is_a_logit_a_probability_or_a_mask(source, tmp_path, finish):
    bench = benchmark_builder.build("lip-person", source=source, out=tmp_path / "b", corruptions=[])
    network = Around(after=lambda y: finish((y[:, 10:11] - y[:, 9:10]) / 4))
    result = evaluator.run(bench, network, preprocessing=models.PLAIN)
    assert same_counts(result, evaluator.run(bench, lambda image: image[..., 0] // 130))


def test_torchvisions_out_is_taken_and_a_postprocess_gets_the_raw_output(one, tmp_path):
    assert is_right(one, Around(after=lambda y: {"aux": -y, "out": y}))
    (tmp_path / "post.py").write_text("def mended(output):\n    return -output['minus']\n")
    lines = [f"{key} = {json.dumps(value)}" for key, value in SIZED.items()]
    (tmp_path / "in.toml").write_text("\n".join([*lines, 'postprocess = "post.py:mended"']))
    path = tmp_path / "m.onnx"
    network = Around(after=lambda y: (y.mean(), -y))
    torch.onnx.export(
        network, (torch.zeros(1, 3, 36, 44),), path, dynamo=False, output_names=["mean", "minus"]
    )
    assert is_right(one, path, tmp_path / "in.toml", out=tmp_path / "r.h5")
    (tmp_path / "post.py").write_text("def mended(output):\n    return +output['minus']\n")
    assert not is_right(one, path, tmp_path / "in.toml", out=tmp_path / "r.h5", overwrite=True)


def test_a_module_with_a_kept_map_and_weight_norm_is_left_as_it_was(one):
    class Keeping(Around):
        def forward(self, images):
            self.kept = {"maps": [super().forward(images)]}
            return self.kept["maps"][0]

    network = Keeping()
    network.side = nn.utils.weight_norm(nn.Conv2d(3, 3, 1))
    kept = network(torch.zeros(1, 3, 4, 4))
    assert is_right(one, network)
    assert (network.training, network.kept["maps"][0] is kept) == (True, True)


def test_too_many_classes_and_an_unreadable_export_get_messages(tmp_path):
    with pytest.raises(InputError, match="300 classes, and a mask holds at most 255"):
        human_parsers.load(nn.Conv2d(3, 300, 1), preprocessing=models.PLAIN)(photo())
    with zipfile.ZipFile(tmp_path / "old.pt2", "w") as archive:  # as torch 2.1 laid it out
        for name in ("version", "serialized_exported_program.json", "serialized_state_dict.json"):
            archive.writestr(name, "2")
    with pytest.raises(InputError, match="export it again"):
        human_parsers.load(tmp_path / "old.pt2", preprocessing=models.PLAIN)


BACKENDS = """
import sys, torch, human_parsers
from tests import models, support
cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
def inside(*_):
    assert cudnn.deterministic and not cudnn.benchmark
    assert not cudnn.allow_tf32 and not matmul.allow_tf32
network = models.redness()
network.register_forward_pre_hook(inside)
cudnn.deterministic = True
for part, key, value in [
    (matmul, "allow_tf32", True),
    (matmul, "fp32_precision", "tf32"),
    (cudnn.conv, "fp32_precision", "ieee"),
]:
    setattr(part, key, value)
    human_parsers.load(network, preprocessing=models.PLAIN)(support.photo())
    assert getattr(part, key) == value and cudnn.deterministic
    print("kept")
"""


@pytest.mark.slow
def test_a_users_backend_settings_are_respected_and_restored():
    assert python("-c", BACKENDS).stdout.count("kept") == 3


def test_onnxruntime_that_falls_back_to_the_cpu_is_recorded_as_the_cpu(
    tmp_path, monkeypatch, capfd
):
    import onnxruntime

    from human_parsers.models.onnx_file import OnnxAdapter

    EXPORTS["m.onnx"](*FORMS["fp16"], tmp_path / "m.onnx")
    listed = ["CUDAExecutionProvider", *onnxruntime.get_available_providers()]
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: listed)
    capfd.readouterr()
    with pytest.warns(InputWarning, match="runs on the CPU"):
        assert OnnxAdapter(tmp_path / "m.onnx", torch.device("cuda", 0)).device_name == "CPU"
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(("window", "stride"), [((20, 30), (13, 9)), ((64, 16), (64, 16))])
def test_windowed_logits_are_those_of_a_plain_loop(one, window, stride):
    torch.manual_seed(0)
    network = nn.Conv2d(3, 20, 5, stride=2, padding=2)
    image = torch.tensor(photo()).permute(2, 0, 1)[None] - 128.0
    total, covers = torch.zeros(1, 20, 36, 44), torch.zeros(36, 44)
    steps = [
        max(side - w + s - 1, 0) // s + 1
        for side, w, s in zip((36, 44), window, stride, strict=True)
    ]
    for row, column in np.ndindex(*steps):
        bottom, right = (
            min(row * stride[0] + window[0], 36),
            min(column * stride[1] + window[1], 44),
        )
        region = (
            ...,
            slice(max(bottom - window[0], 0), bottom),
            slice(max(right - window[1], 0), right),
        )
        total[region] += nn.functional.interpolate(
            network(image[region]), image[region].shape[2:], mode="bilinear"
        )
        covers[region] += 1
    settings = {"mean": 128, "window": window, "window_stride": stride, "align_corners": False}
    parser = human_parsers.load(network, preprocessing=models.PLAIN | settings)
    found = parser.predict(
        [torch.tensor(photo())[None]], PredictionOptions(from_scores=lambda scores: scores)
    )
    torch.testing.assert_close(found.maps[0], total / covers)


@pytest.mark.slow
@needs_shared
def test_the_manuals_bodypix_example_gives_the_independent_scripts_score(tmp_path):
    source = DATA / "pascal-person-part"
    bench = benchmark_builder.build(
        "pascal-person-part", source=source, out=tmp_path / "b", corruptions=[], jobs=1
    )
    model, settings = DATA / "bodypix/bodypix-050-s16.onnx", ROOT / "examples/bodypix/bodypix.toml"
    done = invoke(
        main,
        "run",
        bench.path,
        "--model",
        model,
        "--preprocessing",
        settings,
        "--out",
        tmp_path / "r.h5",
    )
    assert float(re.search(r"clean mIoU ([\d.]+),", done.stdout)[1]) == pytest.approx(
        52.76, abs=0.1
    )


def test_one_sigmoid_channel_comes_back_as_true_logits():
    shares = torch.tensor([0.99, 0.5, 0.2]).view(1, 1, 1, 3)
    parser = human_parsers.load(Around(after=lambda _: shares), preprocessing=models.PLAIN)
    found = logits_of(parser, torch.zeros(1, 3, 1, 3)).softmax(1)
    torch.testing.assert_close(found, torch.cat([1 - shares, shares], 1))


def test_channels_last_logits_of_the_unmerged_classes_run_on_a_merged_set(source, tmp_path):
    bench = benchmark_builder.build("lip-person", source=source, out=tmp_path / "b", corruptions=[])
    settings = models.PLAIN | {"resize": "stretch", "size": 22}
    last = Around(after=lambda y: y.permute(0, 2, 3, 1))
    found, expected = (evaluator.run(bench, m, preprocessing=settings) for m in (last, Around()))
    assert same_counts(found, expected)


def test_our_checkpoint_of_a_factory_runs_on_a_merged_set(bench, source, tmp_path):
    merged = benchmark_builder.build(
        "lip-person", source=source, out=tmp_path / "b", corruptions=[]
    )
    card = Card(factory="models.py:redness", class_names=bench.classes, preprocessing=models.PLAIN)
    write_checkpoint(models.redness(), card, tmp_path / "m.safetensors")
    found = evaluator.run(merged, f"{models.__file__}:redness", weights=tmp_path / "m.safetensors")
    assert same_counts(found, evaluator.run(merged, lambda image: (image[..., 0] > 12).astype(int)))


def converted(kind, path):
    """By onnxruntime's own tools, which keep the input in float32."""
    from onnxruntime import quantization
    from onnxruntime.transformers import float16

    if kind == "int8":
        quantization.quantize_dynamic(path, path, weight_type=quantization.QuantType.QUInt8)
    elif kind == "fp16":
        onnx.save(float16.convert_float_to_float16(onnx.load(path), keep_io_types=True), path)
    return path


@pytest.mark.parametrize("kind", ["fp32", "fp16", "int8"])
def test_an_onnx_model_has_the_precision_of_its_weights_whatever_the_batch(bench, tmp_path, kind):
    path = tmp_path / "m.onnx"
    axes = {"input_names": ["x"], "dynamic_axes": {"x": [0]}}
    torch.onnx.export(models.redness(), (torch.zeros(1, 3, 36, 44),), path, dynamo=False, **axes)
    options = {"preprocessing": SIZED, "corruptions": "contrast"}
    result = evaluator.run(bench, converted(kind, path), **options)
    assert result.provenance.run.precision == kind
    assert same_counts(result, evaluator.run(bench, path, batch_size=1, **options))


def test_onnx_on_cuda_is_not_tuned_for_each_shape_and_needs_one_package(tmp_path, monkeypatch):
    cuda = torch.device("cuda", 1)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CPUExecutionProvider"])
    with pytest.raises(InputError, match="pip uninstall onnxruntime onnxruntime-gpu"):
        onnx_file._session(tmp_path, cuda)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [onnx_file.CUDA])
    monkeypatch.setattr(onnxruntime, "InferenceSession", lambda path, options, providers: providers)
    ((_, settings),) = onnx_file._session(tmp_path, cuda)
    assert settings == {"device_id": 1, "use_tf32": 0, "cudnn_conv_algo_search": "HEURISTIC"}
