"""Climb an attack's loss by signed gradient steps, on the pixels of the original image."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from evaluator.attacks import Attack
from human_parsers.parser import Parser, PredictionOptions
from manifests.support.errors import InputError
from manifests.support.hashes import sha256


def random_start(image_id: str, image: Tensor, attack: Attack) -> Tensor:
    """Uniform in −1 to 1. It depends only on the image's id and the seed."""
    seed = int(sha256(f"{attack.seed} {image_id}".encode())[:15], 16)
    noise = torch.rand(image.shape, generator=torch.Generator().manual_seed(seed))
    return 2 * noise.to(image.device) - 1


def attacked(
    parser: Parser,
    options: PredictionOptions,
    attack: Attack,
    ids: Sequence[str],
    images: Sequence[Tensor],
    labels: Sequence[Tensor],
) -> list[Tensor]:
    """The images (1, height, width, 3), still 8-bit, changed to raise the attack's loss."""
    budget = math.floor(attack.epsilon * 255 + 1e-6)  # whole levels, so that rounding keeps to it

    def split(flat: Tensor) -> list[Tensor]:
        parts = flat.split([image.numel() for image in images])
        return [part.view(image.shape) for part, image in zip(parts, images, strict=True)]

    def as_logits(scores: Tensor) -> Tensor:
        are_probabilities = options.tta.averages_probabilities(parser.preprocessing)
        return scores.clamp(min=1e-30).log() if are_probabilities else scores

    for_logits = options._replace(from_scores=as_logits, with_confidences=False, needs_logits=True)
    clean = torch.cat([image.flatten() for image in images]).float()
    noise = torch.cat(
        [random_start(*pair, attack).flatten() for pair in zip(ids, images, strict=True)]
    )
    lowest, highest = (clean - budget).clamp(min=0), (clean + budget).clamp(max=255)
    pixels = (clean + budget * noise).clamp(lowest, highest)
    for iteration in range(attack.iterations):
        with torch.enable_grad(), parser.model.computing():
            scores = parser.predict(split(pixels.requires_grad_()), for_logits).maps
            losses = [
                attack.loss(logits, label[None].long(), iteration)
                for logits, label in zip(scores, labels, strict=True)
            ]
            if not losses[0].requires_grad:
                raise InputError("An attack needs gradients, and none reach this model's input.")
            (gradient,) = torch.autograd.grad(torch.stack(losses).sum(), pixels)
        if not gradient.isfinite().all():
            raise InputError("The attack's gradient is NaN or infinite. Try --precision fp32.")
        pixels = (pixels.detach() + attack.step * 255 * gradient.sign()).clamp(lowest, highest)
    return split(pixels.round().to(torch.uint8))
