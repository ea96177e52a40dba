"""Export of a loaded torch model to one ONNX file that stores its preprocessing and classes."""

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
from human_parsers.models.onnx_file import UNNORMALISED_KEY, parts_of
from human_parsers.networks import FINAL_OUTPUT
from manifests.support.errors import InputError

INPUT_NAME = "pixel_values"
MAX_WEIGHT_BYTES = 2**31 - 2**24  # protobuf's limit of 2 GiB, less some room for the graph


class _SingleOutput(nn.Module):
    """A wrapper that returns only the model's final output, postprocessed and channels first."""

    def __init__(self, adapter: TorchAdapter) -> None:
        super().__init__()
        self.network = adapter.network
        self._adapter = adapter
        self.training = False

    def forward(self, inputs: Tensor) -> Tensor:
        """Run the model and any postprocess, and return the final output channels first."""
        output = self._adapter.picked_output(inputs)
        form = self._adapter.form
        return output.permute(0, 3, 1, 2) if form and form.is_channels_last else output


def write_graph(adapter: TorchAdapter, example: Tensor, path: Path) -> None:
    """Export a model to an ONNX file that accepts batches of one image, such as `example`.

    The model must already have been run once. The input's height and width are dynamic only if the
    model's preprocessing lets them vary.
    """
    if sum(weight.nbytes for weight in adapter.network.state_dict().values()) > MAX_WEIGHT_BYTES:
        raise InputError(f"{adapter.title} is larger than the 2 GiB that one ONNX file can hold.")
    settings = adapter.plain_preprocessing
    free_axes = (2, 3) if settings.resize in ("fit", "native") else ()
    options: dict[str, Any]
    is_torchscript = isinstance(adapter.network, torch.jit.ScriptModule)
    if is_torchscript:  # only the older exporter reads TorchScript, and the wrapper must be traced
        axes = {INPUT_NAME: {axis: f"side_{axis}" for axis in free_axes}}
        options = {"dynamo": False, "dynamic_axes": axes}
    else:
        shapes = [dict.fromkeys(free_axes, torch.export.Dim.DYNAMIC)] if free_axes else None
        options = {"dynamo": True, "dynamic_shapes": shapes, "external_data": False}
    names: dict[str, Any] = {"input_names": [INPUT_NAME], "output_names": [FINAL_OUTPUT]}
    try:
        with _quietly(), torch.no_grad():
            wrapper: Any = _SingleOutput(adapter)
            wrapper = torch.jit.trace(wrapper, example) if is_torchscript else wrapper
            torch.onnx.export(wrapper, (example,), path, **names, **options)
    except ModuleNotFoundError:
        raise
    except Exception as error:  # each stage of an exporter raises its own exception types
        cause = "".join(str(error.__cause__ or error).strip().splitlines()[:1])
        fixed = " Try one size for all images, with --set resize=stretch --set size=HEIGHT,WIDTH."
        raise InputError(
            f"torch cannot export {adapter.title} to ONNX: {cause}{fixed if free_axes else ''}"
        ) from error


def is_convolutional(network: nn.Module) -> bool:
    """Tell whether more than half of a network's weights belong to convolutions."""
    sizes = [(weight.ndim, math.prod(weight.shape)) for weight in network.state_dict().values()]
    return 2 * sum(size for ndim, size in sizes if ndim == 4) > sum(size for _, size in sizes)


def quantise(source: Path, target: Path, calibration: Sequence[Tensor] | None) -> None:
    """Write an int8 copy of an exported ONNX graph.

    Without `calibration`, only matrix products are quantised, with scales computed at each call.
    Such dynamic quantisation makes convolutions slower. So a convolutional network is given
    `calibration` inputs, from which fixed scales are computed.
    """
    import onnx
    from onnxruntime import quantization

    model = onnx.load(source, "protobuf")
    # The quantiser transposes weights, which would make these stored shapes wrong.
    del model.graph.value_info[:]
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
    """Return an ONNX file's bytes, with the model's description (card) added to its metadata.

    The exporter's own annotations are removed, because they contain local paths.
    """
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
    shares = {UNNORMALISED_KEY: "true"} if adapter.gives_unnormalised_probabilities else {}
    onnx.helper.set_model_props(model, {METADATA_KEY: card.model_dump_json(), **shares})
    return model.SerializeToString()


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Silence the exporter and the quantiser, whose messages are meant for direct callers."""
    level = logging.root.manager.disable
    handlers = list(logging.root.handlers)  # the quantiser's logging would add a permanent handler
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
