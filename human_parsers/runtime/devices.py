"""Choose the device and the precision."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from manifests.support.errors import InputError

PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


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
        raise InputError(f"torch cannot use {device} here. Pass --device cpu.")
    return device


def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type.upper()


@contextmanager
def true_fp32(*, fixed_shapes: bool) -> Iterator[None]:
    """Turn off TF32, which cuDNN uses unasked. With fixed shapes, let it time its algorithms."""
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("highest")
    try:
        with torch.backends.cudnn.flags(enabled=True, benchmark=fixed_shapes, allow_tf32=False):
            yield
    finally:
        torch.set_float32_matmul_precision(before)


def is_out_of_memory(error: Exception) -> bool:
    """TorchScript raises it again as a plain RuntimeError."""
    return isinstance(error, torch.OutOfMemoryError) or "out of memory" in str(error)


@contextmanager
def explaining_memory(way_out: str) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise InputError(f"The GPU ran out of memory. {way_out}") from error
        if "DataLoader worker" in str(error) and "shared memory" in str(error):
            raise InputError(
                "The loading processes filled /dev/shm. Enlarge it, or pass --jobs 0."
            ) from error
        raise
