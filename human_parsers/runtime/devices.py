"""Choose the device and the precision."""

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch

from manifests.support.errors import InputError
from manifests.support.parallel import WORKER_KILLED

PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


OPERATIONS = ("conv", "rnn", "matmul")


def choose_device(name: str | torch.device = "auto") -> torch.device:
    """`auto` is a CUDA GPU if there is one. Under torchrun each process takes its own."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name)
    except RuntimeError as error:
        raise InputError(
            f"Unknown device {name!r}. Choose auto, cpu, cuda, cuda:1 or mps."
        ) from error
    if device.type == "cuda":
        index = int(os.environ.get("LOCAL_RANK", 0)) if device.index is None else device.index
        if index >= torch.cuda.device_count():
            raise InputError(
                f"There is no cuda:{index}: torch {torch.__version__} sees "
                f"{torch.cuda.device_count()} GPUs. Pass --device cpu, or check the driver and "
                "that torch is a CUDA build."
            )
        torch.cuda.set_device(index)
        return torch.device("cuda", index)
    if device.type != "cpu" and not (device.type == "mps" and torch.backends.mps.is_available()):
        raise InputError(f"torch cannot use {device} on this machine. Pass --device cpu.")
    return device


def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type.upper()


@contextmanager
def true_fp32(*, fixed_shapes: bool) -> Iterator[None]:
    """Turn off TF32, which cuDNN uses unasked, and restore the user's settings afterwards.

    With fixed shapes cuDNN may time its algorithms, unless the user asked it to be deterministic.
    """
    cudnn, mkldnn = torch.backends.cudnn, torch.backends.mkldnn
    # From 2.9 torch has a setting for each operation, and refuses to read the older ones once they
    # disagree with it. Setting the older ones sets both.
    operations = [getattr(part, name, None) for part in (cudnn, mkldnn) for name in OPERATIONS]
    newer: list[Any] = [
        op for op in (torch.backends.cuda.matmul, *operations) if _has_precision(op)
    ]
    with ExitStack() as restoring:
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
    """TorchScript raises it again as a plain RuntimeError."""
    return isinstance(error, torch.OutOfMemoryError) or "out of memory" in str(error)


@contextmanager
def explaining_memory(hint: str) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise InputError(f"The GPU ran out of memory. {hint}") from error
        if "DataLoader worker" in str(error) and "shared memory" in str(error):
            raise InputError(
                "The loading processes filled /dev/shm. Enlarge it, or pass --jobs 0."
            ) from error
        if "DataLoader worker" in str(error) and re.search("killed|exited unexp", str(error)):
            raise InputError(WORKER_KILLED) from error
        raise
