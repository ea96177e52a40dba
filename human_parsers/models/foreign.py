"""Networks that are not ours: a factory, TorchScript, torch.export, ONNX and Hugging Face."""

import hashlib
import importlib.util
import inspect
import json
import re
import sys
import warnings
import zipfile
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from human_parsers.models.model import Model
from manifests.support.errors import InputError, first_few
from manifests.support.records import read_text

HUB_NAME = re.compile(r"\w[\w.-]*/[\w.-]+")
ONNX_EXTERNAL_DATA = b"\n\x08location"  # the key that names a tensor's file, as protobuf writes it
CLASS_COUNT_PARAMETERS = ("classes", "num_classes")
INTERPOLATION_BY_RESAMPLE = {2: "pillow-bilinear", 3: "pillow-bicubic"}


def is_factory(model: str) -> bool:
    return model.rpartition(":")[0].endswith(".py")


def build_from_factory(model: str, classes: int | None) -> nn.Module:
    """Run `file.py:factory`. A parameter `classes` or `num_classes` gets the class count."""
    file, _, name = model.rpartition(":")
    path = Path(file).absolute()
    spec = importlib.util.spec_from_file_location(f"_factory_{path.stem}", path)
    if not (path.is_file() and spec and spec.loader):
        raise InputError(f"{path} does not exist.")
    if str(path.parent) not in sys.path:
        sys.path.insert(0, str(path.parent))  # as if it were run, so that it finds its neighbours
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    if not callable(factory := getattr(module, name, None)):
        raise InputError(f"{path} defines no function {name!r}.")
    signature = inspect.signature(factory)
    counts = {p: classes for p in CLASS_COUNT_PARAMETERS if p in signature.parameters and classes}
    try:
        signature.bind(**counts)
    except TypeError as error:
        raise InputError(
            f"{model} may ask only for `classes` or `num_classes`: {error}."
        ) from error
    network = factory(**counts)
    if not isinstance(network, nn.Module):
        raise InputError(f"{model} must return a torch.nn.Module, not {type(network).__name__}.")
    return network


def is_torchscript(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return any(name.split("/")[1:] == ["constants.pkl"] for name in archive.namelist())
    except zipfile.BadZipFile:
        return False


def _unreadable(path: object, kind: str, error: Exception) -> InputError:
    return InputError(f"{path} cannot be loaded as {kind}: {str(error).strip().splitlines()[0]}")


def load_torchscript(path: Path, sha256: str, device: torch.device) -> Model:
    try:
        with warnings.catch_warnings(action="ignore"):  # torch calls TorchScript deprecated
            module = torch.jit.load(path, map_location=device)
    except RuntimeError as error:
        raise _unreadable(path, "TorchScript", error) from error
    return Model("TorchScript", module.eval(), sha256, {})


def load_exported(path: Path, sha256: str, device: torch.device) -> Model:
    from torch.export.passes import move_to_device_pass

    try:
        program = move_to_device_pass(torch.export.load(path), device)
    except (RuntimeError, zipfile.BadZipFile, KeyError) as error:
        raise _unreadable(path, "a torch.export program", error) from error
    name = program.graph_signature.user_inputs[0]
    batch = next(node for node in program.graph.nodes if node.name == name).meta["val"].shape[0]
    return Model("torch.export", program.module(), sha256, {}, fixed_batch=_fixed(batch))


def _fixed(size: object) -> int | None:
    return size if isinstance(size, int) else None


def load_onnx(path: Path, sha256: str, device: torch.device) -> Model:
    import onnxruntime

    providers: list[Any] = ["CPUExecutionProvider"]
    if device.type == "cuda":
        if "CUDAExecutionProvider" not in onnxruntime.get_available_providers():
            raise InputError(
                "ONNX on a GPU needs onnxruntime-gpu. Install it, or pass --device cpu."
            )
        providers = [("CUDAExecutionProvider", {"device_id": device.index, "use_tf32": 0})]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # torch works too
    try:
        session = onnxruntime.InferenceSession(path, options, providers)
    except Exception as error:  # its errors share no narrower base
        raise _unreadable(path, "ONNX", error) from error
    if len(session.get_inputs()) != 1:
        raise InputError(
            f"{path} has {len(session.get_inputs())} inputs; a parser takes one image."
        )
    entrance = session.get_inputs()[0]

    def forward(inputs: Tensor) -> list[Tensor]:
        sides = zip(entrance.shape, inputs.shape, strict=False)
        if any(_fixed(wanted) not in (None, given) for wanted, given in sides):
            raise InputError(
                f"{path} takes inputs of shape {entrance.shape}, not {[*inputs.shape]}."
            )
        outputs = session.run(None, {entrance.name: inputs.contiguous().cpu().numpy()})
        return [torch.from_numpy(output).to(device) for output in outputs]

    # Large models keep their weights in a file beside the graph, which the hash does not cover.
    has_more_files = ONNX_EXTERNAL_DATA in path.read_bytes()
    batch = _fixed(entrance.shape[0])
    return Model(
        "ONNX",
        forward,
        None if has_more_files else sha256,
        {},
        fixed_batch=batch,
        has_gradients=False,
    )


def load_hugging_face(model: str) -> Model:
    """A segmentation model that Transformers itself implements. Remote code is never run."""
    import transformers

    try:
        network, loading = transformers.AutoModelForSemanticSegmentation.from_pretrained(
            model, trust_remote_code=False, output_loading_info=True
        )
        processor = transformers.utils.cached_file(
            model, "preprocessor_config.json", _raise_exceptions_for_missing_entries=False
        )
    except (OSError, ValueError, RuntimeError) as error:
        raise _unreadable(model, "a file or a Hugging Face segmentation model", error) from error
    if missing := sorted(loading["missing_keys"]):
        raise InputError(
            f"{model} is not a trained segmentation model: it lacks {first_few(missing)}."
        )
    digest = hashlib.sha256(network.config.to_json_string().encode())
    for tensor in network.float().state_dict().values():
        digest.update(tensor.numpy().tobytes())
    settings = _processor_settings(json.loads(read_text(Path(processor)))) if processor else {}
    settings |= {"output": "logits", "align_corners": False}
    title = type(network).__name__
    return Model(title, network.eval(), digest.hexdigest(), settings, network.config.num_labels)


def _processor_settings(processor: dict[str, Any]) -> dict[str, Any]:
    """What an image processor's file says. What we cannot follow is left for the user to give."""
    settings: dict[str, Any] = {"pixel_range": 1 if processor.get("do_rescale", True) else 255}
    settings["channels"] = "bgr" if processor.get("do_flip_channel_order") else "rgb"
    if not processor.get("do_normalize", True):
        settings |= {"mean": 0, "std": 1}
    elif "image_mean" in processor:
        settings |= {"mean": processor["image_mean"], "std": processor["image_std"]}
    size = processor.get("size")
    size = [size.get("height"), size.get("width")] if isinstance(size, dict) else [size, size]
    interpolation = INTERPOLATION_BY_RESAMPLE.get(processor.get("resample", 2))
    if not processor.get("do_resize", True):
        settings["resize"] = "native"
    elif all(size) and interpolation and not processor.get("do_center_crop"):
        settings |= {"resize": "stretch", "size": size, "interpolation": interpolation}
    return settings
