"""Turn a loaded torch model into one ONNX file, which states its own preprocessing and classes."""

import contextlib
import io
import logging
import math
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from human_parsers.models.cards import METADATA_KEY, Card
from human_parsers.models.history import History, origin_of
from human_parsers.models.modules import TorchAdapter
from human_parsers.models.onnx_file import SHARES_KEY, parts_of
from human_parsers.networks import FINAL_OUTPUT
from manifests.support.errors import InputError

INPUT_NAME = "pixel_values"
LARGEST_FILE = 2**31 - 2**24  # protobuf's limit of 2 GiB, less some room for the graph


class _Answer(nn.Module):
    """The model's one answer, channels first and after any postprocess."""

    def __init__(self, adapter: TorchAdapter) -> None:
        super().__init__()
        self.network = adapter.network
        self._adapter = adapter
        self.training = False

    def forward(self, inputs: Tensor) -> Tensor:
        output = self._adapter.picked_output(inputs)
        form = self._adapter.form
        return output.permute(0, 3, 1, 2) if form and form.is_channels_last else output


def write_graph(adapter: TorchAdapter, example: Tensor, path: Path) -> None:
    """Export a model that has been run once, for batches of one image such as `example`.

    The input's height and width stay free only if the model's preprocessing lets them vary.
    """
    if sum(weight.nbytes for weight in adapter.network.state_dict().values()) > LARGEST_FILE:
        raise InputError(f"{adapter.title} is larger than the 2 GiB that one ONNX file can hold.")
    settings = adapter.plain_preprocessing
    free_axes = (2, 3) if settings.resize in ("fit", "native") else ()
    options: dict[str, Any]
    is_torchscript = isinstance(adapter.network, torch.jit.ScriptModule)
    if is_torchscript:  # only the older exporter reads it, and only if the wrapper is traced too
        axes = {INPUT_NAME: {axis: f"side_{axis}" for axis in free_axes}}
        options = {"dynamo": False, "dynamic_axes": axes}
    else:
        shapes = [dict.fromkeys(free_axes, torch.export.Dim.DYNAMIC)] if free_axes else None
        options = {"dynamo": True, "dynamic_shapes": shapes, "external_data": False}
    names: dict[str, Any] = {"input_names": [INPUT_NAME], "output_names": [FINAL_OUTPUT]}
    try:
        with _quietly(), torch.no_grad():
            answer: Any = _Answer(adapter)
            answer = torch.jit.trace(answer, example) if is_torchscript else answer
            torch.onnx.export(answer, (example,), path, **names, **options)
    except ModuleNotFoundError:
        raise
    except Exception as error:  # each stage of an exporter has errors of its own
        cause = "".join(str(error.__cause__ or error).strip().splitlines()[:1])
        fixed = " Try one size for all images, with --set resize=stretch --set size=HEIGHT,WIDTH."
        raise InputError(
            f"torch cannot export {adapter.title} to ONNX: {cause}{fixed if free_axes else ''}"
        ) from error


def is_convolutional(network: nn.Module) -> bool:
    """Tell whether most of a network's weights are those of convolutions."""
    sizes = [(weight.ndim, math.prod(weight.shape)) for weight in network.state_dict().values()]
    return 2 * sum(size for ndim, size in sizes if ndim == 4) > sum(size for _, size in sizes)


def quantise(source: Path, target: Path, calibration: Sequence[Tensor] | None) -> None:
    """Write an int8 copy of an exported graph.

    With no `calibration`, only matrix products are quantised, and each call finds its own scales.
    That makes convolutions slower, so they get fixed scales from the `calibration` inputs instead.
    """
    import onnx
    from onnxruntime import quantization

    model = onnx.load(source, "protobuf")
    del model.graph.value_info[:]  # the quantiser transposes weights, which makes these wrong
    # With 7-bit weights no sum overflows, even on a processor that lacks int8 instructions.
    options: dict[str, Any] = {"per_channel": True, "reduce_range": True}
    with _quietly():
        if calibration is None:
            quantization.quantize_dynamic(model, target, ["MatMul"], **options)
            return
        feeds = iter({INPUT_NAME: inputs.contiguous().numpy()} for inputs in calibration)

        class Reader(quantization.CalibrationDataReader):
            def get_next(self) -> dict[str, Any] | None:
                return next(feeds, None)

        unsigned = quantization.QuantType.QUInt8
        quantization.quantize_static(model, target, Reader(), activation_type=unsigned, **options)


def with_card(path: Path, adapter: TorchAdapter) -> bytes:
    """Return the graph's file with a card, and without the exporter's notes of local paths."""
    import onnx

    model = onnx.load(path, "protobuf")
    for part in list(parts_of(model)):
        for field in {"doc_string", "metadata_props"}.intersection(part.DESCRIPTOR.fields_by_name):
            part.ClearField(field)
    origin = origin_of(adapter)
    baked_in = {"postprocess": None, "output": (FINAL_OUTPUT,)}
    card = Card(
        form="onnx",
        class_names=adapter.class_names or (),
        preprocessing=adapter.plain_preprocessing.model_copy(update=baked_in),
        recipe_sha256=adapter.card.recipe_sha256 if adapter.card else None,
        tuned_from=origin.name if origin else None,
        **History.of(adapter)._asdict(),
    )
    shares = {SHARES_KEY: "true"} if adapter.gives_shares else {}
    onnx.helper.set_model_props(model, {METADATA_KEY: card.model_dump_json(), **shares})
    return model.SerializeToString()


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Silence the exporter and the quantiser, whose advice is for those who call them directly."""
    level = logging.root.manager.disable
    handlers = list(logging.root.handlers)  # the quantiser's logging would add one for good
    logging.disable(logging.ERROR)
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            contextlib.redirect_stdout(io.StringIO()),
            contextlib.redirect_stderr(io.StringIO()),
        ):
            yield
    finally:
        logging.disable(level)
        logging.root.handlers[:] = handlers
