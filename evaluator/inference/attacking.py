"""Runs an adversarial attack by signed gradient ascent on the pixels of the original image."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from evaluator.attacks import Attack
from human_parsers.parser import Parser, PredictionOptions
from human_parsers.probe import NO_GRADIENT
from human_parsers.runtime.devices import to_device
from manifests.support.errors import InputError
from manifests.support.hashes import sha256

NOT_FINITE = "The attack's gradient is NaN or infinite. Try --precision fp32."


class Attacked(NamedTuple):
    """The adversarial images, with flags that say whether the gradients were finite and non-zero.

    The flags stay on the device, because reading one would synchronise with the GPU.
    """

    images: list[Tensor]  # uint8 (1, height, width, 3)
    is_finite: Tensor
    has_gradients: Tensor


def random_start(image_id: str, image: Tensor, attack: Attack) -> Tensor:
    """Return an attack's initial noise, which is uniform in −1 to 1 and shaped like the image.

    The noise is seeded only by the image's id and the attack's seed, so it is reproducible.
    """
    seed = int(sha256(f"{attack.seed} {image_id}".encode())[:15], 16)
    noise = torch.rand(image.shape, generator=torch.Generator().manual_seed(seed))
    return 2 * to_device(noise, image.device) - 1


def attacked(
    parser: Parser,
    options: PredictionOptions,
    attack: Attack,
    ids: Sequence[str],
    images: Sequence[Tensor],
    labels: Sequence[Tensor],
) -> Attacked:
    """Perturb images to maximise the attack's loss, changing no pixel by more than its epsilon.

    Each image is uint8 (1, height, width, 3), and each label is (height, width).
    """
    budget = attack.levels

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
    finite = []
    usable = []
    for iteration in range(attack.iterations):
        with torch.enable_grad(), parser.model.computing():
            scores = parser.predict(split(pixels.requires_grad_()), for_logits).maps
            losses = [
                attack.loss(logits, label[None].long(), iteration)
                for logits, label in zip(scores, labels, strict=True)
            ]
            total = torch.stack(losses).sum()
            if not total.requires_grad:
                raise InputError(NO_GRADIENT)
            (gradient,) = torch.autograd.grad(total, pixels, allow_unused=True)
        if gradient is None:
            raise InputError(NO_GRADIENT)
        finite.append(gradient.isfinite().all())
        if iteration == 0:  # an image with no correct pixel has nothing left to attack
            usable = [
                own.any() | (logits.max(1).indices != label).all()
                for own, logits, label in zip(split(gradient), scores, labels, strict=True)
            ]
        pixels = (pixels.detach() + attack.step * 255 * gradient.sign()).clamp(lowest, highest)
    changed = split(pixels.round().to(torch.uint8))
    return Attacked(changed, torch.stack(finite).all(), torch.stack(usable).all())
