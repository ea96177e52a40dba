"""Choose the torch device and the numerical precision, and explain errors from the device."""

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
# Matches the out-of-memory messages of torch, CUDA, cuBLAS, cuDNN and onnxruntime.
OUT_OF_MEMORY = re.compile("out of memory|_ALLOC(ATION)?_FAILED|(Failed to|can't) allocate memory")
LACKING_ON_MPS = re.compile(
    r"(?=.*\bMPS\b).*(not (currently )?(implemented|supported)|Unsupported)"
)


def choose_device(name: str | torch.device = "auto") -> torch.device:
    """Return the torch device for a name such as `auto` or `cuda:1`, or raise if it is unusable.

    `auto` chooses a CUDA GPU if torch can use one, and otherwise the CPU. The GPU is the current
    one or, under torchrun, the one that matches the process's local rank.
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
            raise InputError(
                f"{cause}. Install a build of torch that supports this GPU, or pass --device cpu."
            )
        note_once(f"{cause}, so the CPU is used. Another build of torch may support this GPU.")
        return torch.device("cpu")
    if device.type != "cpu" and not (device.type == "mps" and torch.backends.mps.is_available()):
        raise InputError(f"torch cannot use {device} on this machine. Pass --device cpu.")
    return device


def _lacks_kernels(gpu: torch.device) -> bool:
    """Return whether none of the CUDA architectures that torch was compiled for runs on this GPU.

    A binary (`sm_86`) runs on later GPUs of its major version, and PTX (`compute_86`) on all later
    GPUs. A ROCm build names its architectures differently, and is not checked.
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
    """Return the model name of a CUDA GPU, or else the device type in capitals, such as `CPU`."""
    return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type.upper()


def as_current(device: torch.device) -> AbstractContextManager[Any]:
    """Return a context that makes `device` CUDA's current device, if it is a CUDA device.

    Pinned memory, NCCL and a model's own `.cuda()` calls all use the current device.
    """
    return torch.cuda.device(device) if device.type == "cuda" else nullcontext()


def without_autocast(device: torch.device) -> AbstractContextManager[Any]:
    """Return a context that turns off autocast (mixed precision) for this device type."""
    is_on = torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type)
    return torch.autocast(device.type, enabled=False) if is_on else nullcontext()


@contextmanager
def without_inference_mode() -> Iterator[None]:
    """Suspend the caller's `torch.inference_mode()`, without changing whether gradients are on.

    An adversarial attack needs gradients, and so cannot use tensors made in inference mode.
    """
    has_gradients = torch.is_grad_enabled()
    with torch.inference_mode(False), torch.set_grad_enabled(has_gradients):
        yield


def to_device(values: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copy a tensor to the device, asynchronously on CUDA and synchronously elsewhere.

    On MPS, an asynchronous copy may still be running after its source memory is freed.
    """
    return values.to(device, non_blocking=device.type == "cuda")


@contextmanager
def computing_on(device: torch.device, *, fixed_shapes: bool) -> Iterator[None]:
    """Make `device` current, and turn off TF32 and the caller's autocast and inference mode.

    All settings are restored on exit. With `fixed_shapes`, cuDNN may benchmark its algorithms,
    unless the user has asked cuDNN to be deterministic.
    """
    cudnn, mkldnn = torch.backends.cudnn, torch.backends.mkldnn
    # From 2.9, torch has a precision setting for each operation. Reading the older global settings
    # raises an error if they disagree with the newer ones. Writing the older settings sets both.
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
    except AssertionError:  # torch 2.6 raises this for an unknown setting
        return False


def is_out_of_memory(error: Exception) -> bool:
    """Return whether an exception means that the device ran out of memory.

    The message is checked too, because TorchScript re-raises the error as a plain `RuntimeError`,
    and onnxruntime has its own exception types.
    """
    return isinstance(error, torch.OutOfMemoryError) or bool(OUT_OF_MEMORY.search(str(error)))


def is_device_error(error: Exception) -> bool:
    """Return whether an exception is an out-of-memory error or an operation that MPS lacks.

    Such an error is not a bug in the model, and is left for `explaining_device_errors` to report.
    """
    return is_out_of_memory(error) or bool(LACKING_ON_MPS.match(str(error)))


@contextmanager
def explaining_device_errors(memory_hint: str) -> Iterator[None]:
    """Turn device and data loader failures inside the block into `InputError`s with advice.

    This covers running out of memory, operations that MPS lacks, and data loader workers that die.
    `memory_hint` is the advice to give when memory runs out.
    """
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
        # torch reports a worker's death from a signal handler, so the error can arise anywhere.
        if explained := worker_error(error):
            raise explained from error
        raise
