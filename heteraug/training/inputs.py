"""Conversion of a batch of uint8 images to network inputs, with the recipe's augmentations."""

import numpy as np
import torch
from torch import Tensor

from heteraug.augment.augmentation import Augmentation, augment_in_place
from heteraug.augment.composition import HeterAug
from heteraug.augment.fourier_waves import FourierWaves
from heteraug.augment.grid_mask import GridMask
from heteraug.augment.prime import Prime
from heteraug.recipe import Recipe
from heteraug.training.hooks import Hooks
from human_parsers.runtime.ranks import rank
from human_parsers.transforms.warping import Normaliser
from manifests.imaging.images import IGNORE
from manifests.support.errors import InputError

AUGMENTED_VIEWS = 2  # the augmented copies that the consistency loss compares with the clean batch


class Inputs:
    """The pipeline that augments and normalises uint8 image batches for the network.

    A batch's random draws depend only on the seed, the process's rank and the batch's number.
    """

    def __init__(
        self, recipe: Recipe, hooks: Hooks, device: torch.device, *, model_aware: bool = True
    ) -> None:
        self.seed = recipe.seed
        self.hooks = hooks
        self.normalise = Normaliser(recipe.preprocessing, device)
        self.augmentations = _augmentations(recipe, model_aware)

    def plain(self, images: Tensor, labels: Tensor, number: int) -> tuple[Tensor, Tensor]:
        """Return the normalised images and their labels, after only the user's own augmentations.

        Images go from uint8 (batch, height, width, 3) to float (batch, 3, height, width). The
        built-in augmentations are applied afterwards, by `augment`.
        """
        pixels = images.permute(0, 3, 1, 2)
        labels = labels.long()
        if self.hooks.augmentations:
            entropy = np.random.SeedSequence([self.seed, rank(), number], spawn_key=[1])
            generator = torch.Generator(images.device).manual_seed(
                int(entropy.generate_state(1)[0])
            )
            scaled, labels = self.hooks.augment((pixels / 255).contiguous(), labels, generator)
            pixels = 255 * scaled
        return self.normalise(pixels), labels

    def augment(self, inputs: Tensor, number: int) -> Tensor:
        """Apply the built-in augmentations to a normalised batch in place, and return it."""
        for augmentation in self.augmentations:
            augment_in_place(augmentation, inputs, number)
        return inputs

    def views(
        self, images: Tensor, labels: Tensor, clean: Tensor, number: int
    ) -> tuple[Tensor, Tensor]:
        """Return the clean batch concatenated with two augmented copies, for the consistency loss.

        Also return labels in which every pixel whose class a custom augmentation has changed is
        marked as ignored, because the copies should not agree there.
        """
        views, shared = [self.clean(clean)], labels.long()
        for view in range(AUGMENTED_VIEWS * number, AUGMENTED_VIEWS * (number + 1)):
            inputs, changed = self.plain(images, labels, view)
            check_same_frame(changed, labels, "loss.consistency")
            views.append(self.augment(inputs, view))
            shared = shared.where(changed == labels, IGNORE)
        return torch.cat(views), shared

    def clean(self, images: Tensor) -> Tensor:
        """Convert uint8 images (batch, height, width, 3) to network inputs, unaugmented."""
        return self.normalise(images.permute(0, 3, 1, 2))


def check_same_frame(augmented: Tensor, clean: Tensor, purpose: str) -> None:
    """Raise `InputError` if a custom augmentation has changed the shape of a batch's labels.

    `purpose` names the feature that needs equal shapes, and begins the error message.
    """
    if augmented.shape != clean.shape:
        raise InputError(
            f"{purpose} compares an image with its augmented copy, pixel by pixel. So "
            "augment.custom must keep the size of the images and of the batch."
        )


def _augmentations(recipe: Recipe, model_aware: bool) -> list[Augmentation]:
    augment = recipe.augment
    settings = recipe.preprocessing
    seed = recipe.seed
    mean = [value / settings.pixel_range for value in settings.mean]
    std = [value / settings.pixel_range for value in settings.std]
    options = augment.model_dump(include={"image_aware", "mix", "swap_red_blue", "composition"})
    network_share = augment.model_aware if model_aware else 0
    strength = augment.wave_strength
    by_share = [
        (augment.prime, Prime(mean=mean, std=std, share=augment.prime, seed=seed)),
        (
            augment.waves,
            FourierWaves(mean=mean, std=std, share=augment.waves, strength=strength, seed=seed),
        ),
        (
            augment.image_aware + network_share,
            HeterAug(mean=mean, std=std, model_aware=network_share, seed=seed, **options),
        ),
        (augment.grid_mask, GridMask(share=augment.grid_mask, seed=seed)),
    ]
    return [augmentation for share, augmentation in by_share if share]
