"""A recipe's optimiser and precision."""

from typing import Any

import torch
from torch import nn

from heteraug.recipe import Recipe
from manifests.support.errors import InputError


def training_precision(recipe: Recipe, device: torch.device) -> str:
    """`auto` is mixed precision on a CUDA GPU, and fp32 elsewhere."""
    if recipe.precision != "auto":
        return recipe.precision
    if device.type != "cuda":
        return "fp32"
    return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"


def backbone_of(network: nn.Module, key: str) -> nn.Module:
    if not isinstance(backbone := getattr(network, "backbone", None), nn.Module):
        raise InputError(f"{key} needs a submodule named backbone.")
    return backbone


def build_optimizer(
    recipe: Recipe, network: nn.Module, device: torch.device
) -> torch.optim.Optimizer:
    """The backbone, if it has a rate of its own, is the second group."""
    settings = recipe.optimizer
    parameters = list(network.parameters())
    groups = [{"params": parameters}]
    if settings.backbone_learning_rate is not None:
        inside = set(backbone_of(network, "optimizer.backbone_learning_rate").parameters())
        groups = [{"params": [p for p in parameters if (p in inside) == side]} for side in (0, 1)]
    shared: dict[str, Any] = {"lr": settings.learning_rate, "weight_decay": settings.weight_decay}
    if settings.kind == "adamw":
        return torch.optim.AdamW(groups, betas=(settings.momentum, 0.999), fused=True, **shared)
    # Fused, the gradient scaler need not wait for the device.
    is_scaled = training_precision(recipe, device) == "fp16"
    optimizer = torch.optim.SGD(
        groups, momentum=settings.momentum, fused=is_scaled or None, **shared
    )
    settle_fusion(optimizer)
    return optimizer


def settle_fusion(optimizer: torch.optim.Optimizer) -> None:
    """Undo a stored run's choice of kernel, and give fused SGD zeros for its momentum.

    It would allocate that unfilled, and leave it so if the scaler skips the first step.
    """
    for group in optimizer.param_groups:
        group["fused"] = optimizer.defaults["fused"]
        for parameter in group["params"] if group["fused"] and group.get("momentum") else ():
            if optimizer.state[parameter].get("momentum_buffer") is None:
                optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
