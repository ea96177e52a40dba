"""Projected gradient descent under the L∞ norm, on the pixels of the original image."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from evaluator.inference.batches import Batch
from evaluator.provenance import Attack
from human_parsers.pipeline import Pipeline, TestTimeAugmentation
from manifests.sources.datasets import IGNORE
from manifests.support.errors import InputError
from manifests.support.hashes import sha256


def random_start(batch: Batch, attack: Attack) -> Tensor:
    """Uniform in −1 to 1. Each image's noise depends only on its id and the seed."""
    parts = []
    for image_id, (height, width) in zip(batch.ids, batch.sizes, strict=True):
        seed = int(sha256(f"{attack.seed} {image_id}".encode())[:15], 16)
        parts.append(torch.rand(height * width, 3, generator=torch.Generator().manual_seed(seed)))
    return 2 * torch.cat(parts).to(batch.pixels.device) - 1


def attacked(
    pipeline: Pipeline, testing: TestTimeAugmentation, batch: Batch, attack: Attack
) -> Tensor:
    """The batch's pixels, still 8-bit, changed to raise the tested pipeline's cross-entropy."""
    budget = math.floor(attack.epsilon * 255 + 1e-6)  # whole levels, so that rounding keeps to it
    clean, labels = batch.pixels.float(), batch.split(batch.labels.long())
    lowest, highest = (clean - budget).clamp(min=0), (clean + budget).clamp(max=255)
    pixels = (clean + budget * random_start(batch, attack)).clamp(lowest, highest)

    def as_logits(scores: Tensor) -> Tensor:
        return scores.clamp(min=1e-30).log() if pipeline.averages_probabilities(testing) else scores

    for _ in range(attack.iterations):
        with torch.enable_grad(), pipeline.true_fp32():
            scores = pipeline.maps(batch.split(pixels.requires_grad_()), testing, as_logits)
            # A sum, not a mean: only the sign is used, and small gradients vanish in fp16.
            losses = [
                functional.cross_entropy(s[None], label[None], ignore_index=IGNORE, reduction="sum")
                for s, label in zip(scores, labels, strict=True)
            ]
            (gradient,) = torch.autograd.grad(torch.stack(losses).sum(), pixels)
        if not gradient.isfinite().all():
            raise InputError("The attack's gradient is NaN or infinite. Try --precision fp32.")
        pixels = (pixels.detach() + attack.step * 255 * gradient.sign()).clamp(lowest, highest)
    return pixels.round().to(torch.uint8)
