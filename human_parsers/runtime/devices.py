"""Choose the device and the precision."""

import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from typing import Any

import torch

from human_parsers.runtime.loaders import worker_error
from manifests.support.console import note_once
from manifests.support.errors import InputError

PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
OPERATIONS = ("conv", "rnn", "matmul")
# In the words of torch and CUDA, of cuBLAS and cuDNN, and of onnxruntime.
OUT_OF_MEMORY = re.compile("out of memory|_ALLOC(ATION)?_FAILED|(Failed to|can't) allocate memory")
LACKING_ON_MPS = re.compile(
    r"(?=.*\bMPS\b).*(not (currently )?(implemented|supported)|Unsupported)"
)


def choose_device(name: str | torch.device = "auto") -> torch.device:
    """Return the device to compute on.

    `auto` is a CUDA GPU if torch can use one: the current one or, under torchrun, the rank's own.
    """
    is_automatic = name == "auto"
    if is_automatic:
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name)
    except RuntimeError as error:
        raise InputError(
            f"Unknown device {name!r}. Choose auto, cpu, cuda, cuda:1 or mps."
        ) from error
    if device.type == "cuda":
        current = torch.cuda.current_device() if torch.cuda.is_initialized() else 0
        index = int(os.environ.get("LOCAL_RANK", current)) if device.index is None else device.index
        if index >= torch.cuda.device_count():
            raise InputError(
                f"There is no cuda:{index}: torch {torch.__version__} sees "
                f"{torch.cuda.device_count()} GPUs. Pass --device cpu, or check the driver and "
                "that torch is a CUDA build."
            )
        gpu = torch.device("cuda", index)
        if not _lacks_kernels(gpu):
            return gpu
        cause = f"torch {torch.__version__} has no kernels for {device_name(gpu)}"
        if not is_automatic:
            raise InputError(f"{cause}. Install a build of torch that has, or pass --device cpu.")
        note_once(f"{cause}, so the CPU is used. Another build of torch may support this GPU.")
        return torch.device("cpu")
    if device.type != "cpu" and not (device.type == "mps" and torch.backends.mps.is_available()):
        raise InputError(f"torch cannot use {device} on this machine. Pass --device cpu.")
    return device


def _lacks_kernels(gpu: torch.device) -> bool:
    """Tell whether none of torch's compiled architectures runs on this GPU.

    A binary (`sm_86`) runs on later GPUs of its major version, and PTX (`compute_86`) on all later
    GPUs. A ROCm build names its architectures otherwise, and is not checked.
    """
    built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    if not built:
        return False
    own = torch.cuda.get_device_capability(gpu)
    return not any(
        (int(major), int(minor)) <= own and (kind == "compute" or int(major) == own[0])
        for kind, major, minor in built
    )


def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type.upper()


def as_current(device: torch.device) -> AbstractContextManager[Any]:
    """Pinned memory, NCCL and a model's own `.cuda()` all go by CUDA's current device."""
    return torch.cuda.device(device) if device.type == "cuda" else nullcontext()


def without_autocast(device: torch.device) -> AbstractContextManager[Any]:
    is_on = torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type)
    return torch.autocast(device.type, enabled=False) if is_on else nullcontext()


@contextmanager
def without_inference_mode() -> Iterator[None]:
    """Leave the caller's `torch.inference_mode()`, whose tensors an attack could not use."""
    has_gradients = torch.is_grad_enabled()
    with torch.inference_mode(False), torch.set_grad_enabled(has_gradients):
        yield


def to_device(values: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Without waiting, on CUDA alone: on MPS such a copy can outlive the memory that it reads."""
    return values.to(device, non_blocking=device.type == "cuda")


@contextmanager
def computing_on(device: torch.device, *, fixed_shapes: bool) -> Iterator[None]:
    """Compute on `device` with no TF32 and none of the caller's autocast, and then restore all.

    With fixed shapes cuDNN may time its algorithms, unless the user asked it to be deterministic.
    """
    cudnn, mkldnn = torch.backends.cudnn, torch.backends.mkldnn
    # From 2.9 torch has a setting for each operation, and refuses to read the older ones once they
    # disagree with it. Setting the older ones sets both.
    operations = [getattr(part, name, None) for part in (cudnn, mkldnn) for name in OPERATIONS]
    newer: list[Any] = [
        op for op in (torch.backends.cuda.matmul, *operations) if _has_precision(op)
    ]
    with (
        as_current(device),
        without_autocast(device),
        without_inference_mode(),
        ExitStack() as restoring,
    ):
        for operation in newer:
            restoring.callback(setattr, operation, "fp32_precision", operation.fp32_precision)
        with suppress(RuntimeError):
            restoring.callback(
                torch.set_float32_matmul_precision, torch.get_float32_matmul_precision()
            )
        with suppress(RuntimeError):
            restoring.callback(setattr, cudnn, "allow_tf32", cudnn.allow_tf32)
        restoring.callback(setattr, cudnn, "benchmark", cudnn.benchmark)
        torch.set_float32_matmul_precision("highest")
        cudnn.allow_tf32 = False
        for operation in newer:
            operation.fp32_precision = "ieee"
        cudnn.benchmark = fixed_shapes and not cudnn.deterministic
        yield


def _has_precision(operation: object) -> bool:
    try:
        return hasattr(operation, "fp32_precision")
    except AssertionError:  # how torch 2.6 refuses an unknown setting
        return False


def is_out_of_memory(error: Exception) -> bool:
    """TorchScript raises it again as a plain RuntimeError, and onnxruntime as its own kind."""
    return isinstance(error, torch.OutOfMemoryError) or bool(OUT_OF_MEMORY.search(str(error)))


def is_device_error(error: Exception) -> bool:
    """Whether `explaining_device_errors` will word it, and the model is not to blame."""
    return is_out_of_memory(error) or bool(LACKING_ON_MPS.match(str(error)))


@contextmanager
def explaining_device_errors(memory_hint: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        if is_out_of_memory(error):
            raise InputError(f"The device ran out of memory. {memory_hint}") from error
        if LACKING_ON_MPS.match(str(error)):
            cause = re.split(r"\.\s", str(error))[0]
            raise InputError(
                f"torch {torch.__version__} lacks an operation on mps: {cause}. Upgrade torch, or "
                "pass --device cpu."
            ) from error
        # torch reports a worker's death from a signal handler, wherever the main process then is.
        if explained := worker_error(error):
            raise explained from error
        raise
