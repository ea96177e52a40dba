"""Construction of a recipe's optimiser, and the choice of floating-point precision for training."""

from typing import Any

import torch
from torch import nn

from heteraug.recipe import Recipe
from manifests.support.errors import InputError


def training_precision(recipe: Recipe, device: torch.device) -> str:
    """Return the precision to train in: `fp32`, `bf16` or `fp16`.

    A recipe's `auto` means bf16 on a CUDA GPU that supports it, fp16 on other CUDA GPUs, and fp32
    elsewhere.
    """
    if recipe.precision != "auto":
        return recipe.precision
    if device.type != "cuda":
        return "fp32"
    return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"


def backbone_of(network: nn.Module, key: str) -> nn.Module:
    """Return the network's submodule named `backbone`.

    If there is none, raise an `InputError` that names `key`, the recipe key that needs a backbone.
    """
    if not isinstance(backbone := getattr(network, "backbone", None), nn.Module):
        raise InputError(f"{key} needs the network to have a submodule named backbone.")
    return backbone


def build_optimizer(
    recipe: Recipe, network: nn.Module, device: torch.device
) -> torch.optim.Optimizer:
    """Return the SGD or AdamW optimiser that the recipe specifies for the network.

    If the backbone has its own learning rate, its parameters form the second parameter group.
    """
    settings = recipe.optimizer
    parameters = list(network.parameters())
    groups = [{"params": parameters}]
    if settings.backbone_learning_rate is not None:
        inside = set(backbone_of(network, "optimizer.backbone_learning_rate").parameters())
        groups = [{"params": [p for p in parameters if (p in inside) == side]} for side in (0, 1)]
    shared: dict[str, Any] = {"lr": settings.learning_rate, "weight_decay": settings.weight_decay}
    if settings.kind == "adamw":
        return torch.optim.AdamW(groups, betas=(settings.momentum, 0.999), fused=True, **shared)
    # With a fused optimiser, the fp16 gradient scaler need not wait for the device.
    is_scaled = training_precision(recipe, device) == "fp16"
    optimizer = torch.optim.SGD(
        groups, momentum=settings.momentum, fused=is_scaled or None, **shared
    )
    settle_fusion(optimizer)
    return optimizer


def settle_fusion(optimizer: torch.optim.Optimizer) -> None:
    """Reset an optimiser's `fused` option to this run's choice, and give fused SGD zeroed momentum.

    Loading a checkpoint overwrites `fused` with the earlier run's choice. Fused SGD would allocate
    missing momentum buffers uninitialised, and leave them so if the gradient scaler skips the first
    step.
    """
    for group in optimizer.param_groups:
        group["fused"] = optimizer.defaults["fused"]
        for parameter in group["params"] if group["fused"] and group.get("momentum") else ():
            if optimizer.state[parameter].get("momentum_buffer") is None:
                optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
