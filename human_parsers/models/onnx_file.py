"""An adapter that runs an ONNX file with onnxruntime."""

import contextlib
import ctypes
import io
import math
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from human_parsers.models.adapter import TRAINING_MODE, Adapter, unreadable
from human_parsers.models.cards import card_in
from human_parsers.transforms.preprocessing import Preprocessing
from manifests.support.console import note
from manifests.support.errors import InputError, advice, warn
from manifests.support.hashes import file_sha256, sha256

DTYPES = {
    "tensor(float)": torch.float32,
    "tensor(float16)": torch.float16,
    "tensor(bfloat16)": torch.bfloat16,
    "tensor(double)": torch.float64,
    "tensor(uint8)": torch.uint8,
}
# These are the numbers of data types in `onnx.TensorProto`.
FLOAT, FLOAT16, BFLOAT16 = 1, 10, 16
INT4 = (21, 22)
PRECISION_OF_TYPE = {FLOAT: None, FLOAT16: "fp16", BFLOAT16: "bf16"}
QUANTISED = re.compile("[Qq]uantize|^QLinear|Integer|NBits")
ONLY_FATAL = 4  # onnxruntime's log level for fatal errors only
# This metadata key marks an export whose scores are unnormalised probabilities, like Mask2Former's.
UNNORMALISED_KEY = "gives-shares"
CUDA = "CUDAExecutionProvider"


class OnnxAdapter(Adapter):
    """An adapter for an ONNX file. Its raw output is a dictionary of tensors by output name."""

    def __init__(self, path: Path, device: torch.device) -> None:
        import onnx

        self.session = _session(path, device)
        model = onnx.load(path, "protobuf", load_external_data=False)
        parts = list(parts_of(model))
        flags = [part for part in parts if isinstance(part, onnx.AttributeProto)]
        # Check the graph, since a trial run cannot detect batch statistics at a fixed batch of one.
        if any(flag.name == "training_mode" and flag.i for flag in flags):
            raise InputError(
                f"{path} normalises with each batch's own statistics, instead of running "
                f"statistics. {TRAINING_MODE}"
            )
        # Large models keep their weights in external files, which the graph's hash does not cover.
        tensors = [part for part in parts if isinstance(part, onnx.TensorProto)]
        external = filter(onnx.external_data_helper.uses_external_data, tensors)
        external_files = {
            onnx.external_data_helper.ExternalDataInfo(part).location for part in external
        }
        super().__init__("ONNX", None if external_files else file_sha256(path))
        if external_files:
            files = [path, *(path.parent / name for name in sorted(external_files))]
            self.weights_sha256 = sha256(" ".join(map(file_sha256, files)).encode())
        inputs = self.session.get_inputs()
        if len(inputs) != 1 or inputs[0].type not in DTYPES:
            found = ", ".join(f"{graph_input.name} {graph_input.type}" for graph_input in inputs)
            raise InputError(
                f"{path} has the inputs {found}, but a parser takes one image input, of a "
                "floating-point type or uint8."
            )
        self.path = path
        self.graph_input = inputs[0]
        self._take_signature(self.graph_input.shape, DTYPES[self.graph_input.type])
        operators = {part.op_type for part in parts if isinstance(part, onnx.NodeProto)}
        self.parameters = sum(math.prod(tensor.dims) for tensor in tensors) or None
        self.weights_precision = _precision_of(tensors, flags, operators)
        if any(name.startswith("DynamicQuantize") for name in operators):
            self.fixed_batch = self.fixed_batch or 1  # dynamic scales are shared across a batch
        metadata = {entry.key: entry.value for entry in model.metadata_props}
        if card := card_in(metadata, path):
            self.take_card(card)
            self.resizes_once = self.gives_unnormalised_probabilities = UNNORMALISED_KEY in metadata
        if device.type == "cuda" and not self._is_on_gpu():
            warn(f"onnxruntime could not start CUDA, so {path} runs on the CPU. Check its cuDNN.")

    @property
    def device_name(self) -> str:
        """Return the name of the GPU if onnxruntime really uses it, and otherwise "CPU"."""
        return super().device_name if self._is_on_gpu() else "CPU"

    def _is_on_gpu(self) -> bool:
        return CUDA in self.session.get_providers()

    def prepare(
        self, settings: Preprocessing, device: torch.device, precision: str, *, compile: bool
    ) -> None:
        """Set the preprocessing and device. Refuse compiling, or changing the file's precision."""
        own = self.weights_precision or self._own_precision() or "fp32"
        if precision not in ("fp32", own) or compile:
            raise InputError(
                "An ONNX model runs as it was exported: leave out --precision"
                f"{advice(' and --compile')}."
            )
        super().prepare(settings, device, own, compile=False)

    def require_gradients(self) -> None:
        """Always raise `InputError`, because onnxruntime gives no gradients for an attack."""
        raise InputError("An attack needs gradients, which an ONNX model does not give.")

    def _forward(self, inputs: Tensor) -> dict[str, Tensor]:
        from onnxruntime import OrtValue

        batch = self._as_model_input(inputs).cpu()
        wanted = self.graph_input.shape
        if any(isinstance(a, int) and a != b for a, b in zip(wanted, batch.shape, strict=True)):
            raise InputError(f"{self.path} takes inputs of shape {wanted}, not {[*batch.shape]}.")
        if batch.dtype == torch.bfloat16:  # NumPy has no such type
            bits = batch.view(torch.uint16).numpy()
            value = OrtValue.ortvalue_from_numpy_with_onnx_type(bits, BFLOAT16)
        else:
            value = OrtValue.ortvalue_from_numpy(batch.numpy())
        outputs = self.session.run_with_ort_values(None, {self.graph_input.name: value})
        pairs = zip(self.session.get_outputs(), outputs, strict=True)
        return {spec.name: _tensor_of(output).to(self.device) for spec, output in pairs}


def parts_of(message: Any) -> Iterator[Any]:
    """Yield an ONNX protobuf message and every message nested in it, at any depth.

    These include graphs, functions, nodes, attributes and tensors.
    """
    yield message
    for field, value in message.ListFields():
        if field.message_type:
            for part in [value] if hasattr(value, "ListFields") else value:
                yield from parts_of(part)


def _precision_of(tensors: list[Any], flags: list[Any], operators: set[str]) -> str | None:
    """Return the precision of an ONNX model's weights, such as "int8", or None for fp32.

    The input's type does not reveal it, because a converted model usually keeps float32 inputs and
    outputs.
    """
    if any(QUANTISED.search(name) for name in operators):
        bits = [flag.i for flag in flags if flag.name == "bits"]
        bits += [4 for tensor in tensors if tensor.data_type in INT4]
        return f"int{min(bits, default=8)}"
    values: Counter[int] = Counter()
    for tensor in tensors:
        values[tensor.data_type] += math.prod(tensor.dims)
    return PRECISION_OF_TYPE[max(PRECISION_OF_TYPE, key=values.__getitem__)]


def _tensor_of(value: Any) -> Tensor:
    if value.element_type() != BFLOAT16:
        return torch.from_numpy(value.numpy().copy())
    bits = bytearray(ctypes.string_at(value.data_ptr(), 2 * torch.Size(value.shape()).numel()))
    return torch.frombuffer(bits, dtype=torch.bfloat16).view(value.shape())


def automatic_device(gpu_or_cpu: torch.device) -> torch.device:
    """Return the device for an ONNX model under `--device auto`.

    This is the device that torch chose, unless it is a CUDA GPU that onnxruntime cannot use. The
    CPU is then returned.
    """
    import onnxruntime

    if gpu_or_cpu.type != "cuda" or CUDA in onnxruntime.get_available_providers():
        return gpu_or_cpu
    note("The ONNX model runs on the CPU, because onnxruntime-gpu is not installed.")
    return torch.device("cpu")


def _session(path: Path, device: torch.device) -> Any:
    import onnxruntime

    onnxruntime.set_default_logger_severity(ONLY_FATAL)
    providers: list[Any] = ["CPUExecutionProvider"]
    if device.type == "cuda":
        if CUDA not in onnxruntime.get_available_providers():
            raise InputError(
                "ONNX on a GPU needs onnxruntime-gpu, which clashes with onnxruntime. Run "
                "`pip uninstall onnxruntime onnxruntime-gpu`, then `pip install onnxruntime-gpu`; "
                "or pass --device cpu."
            )
        # By default, cuDNN would benchmark every algorithm again for each new input shape.
        settings = {"use_tf32": 0, "cudnn_conv_algo_search": "HEURISTIC"}
        providers = [(CUDA, settings | {"device_id": device.index})]
    options = onnxruntime.SessionOptions()
    options.log_severity_level = ONLY_FATAL
    options.intra_op_num_threads = torch.get_num_threads()
    # Idle threads must not spin, because torch needs the same cores.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    try:
        with contextlib.redirect_stdout(io.StringIO()):  # onnxruntime prints fallback notices
            return onnxruntime.InferenceSession(path, options, providers)
    except Exception as error:  # onnxruntime's errors share no narrower base class
        raise unreadable(path, "ONNX", error) from error
