"""From a batch of uint8 pixels to the network's input, through a recipe's augmentations."""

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

AUGMENTED_VIEWS = 2  # beside the clean one, for the consistency loss


class Inputs:
    """Each batch's draws depend only on the seed, the rank and the batch's number."""

    def __init__(
        self, recipe: Recipe, hooks: Hooks, device: torch.device, *, model_aware: bool = True
    ) -> None:
        self.seed = recipe.seed
        self.hooks = hooks
        self.normalise = Normaliser(recipe.preprocessing, device)
        self.augmentations = _augmentations(recipe, model_aware)

    def plain(self, images: Tensor, labels: Tensor, number: int) -> tuple[Tensor, Tensor]:
        """Normalised, after the user's own augmentations and before the built-in ones."""
        pixels = images.permute(0, 3, 1, 2)
        labels = labels.long()
        if self.hooks.augmentations:
            entropy = np.random.SeedSequence([self.seed, rank(), number], spawn_key=[1])
            generator = torch.Generator(images.device).manual_seed(
                int(entropy.generate_state(1)[0])
            )
            shares, labels = self.hooks.augment((pixels / 255).contiguous(), labels, generator)
            pixels = 255 * shares
        return self.normalise(pixels), labels

    def augment(self, inputs: Tensor, number: int) -> Tensor:
        """In place."""
        for augmentation in self.augmentations:
            augment_in_place(augmentation, inputs, number)
        return inputs

    def views(
        self, images: Tensor, labels: Tensor, clean: Tensor, number: int
    ) -> tuple[Tensor, Tensor]:
        """Return the clean batch followed by its augmented copies, for the consistency loss.

        The labels that are also returned ignore the pixels whose class a user's augmentation has
        changed, because the views should not agree there.
        """
        views, shared = [self.clean(clean)], labels.long()
        for view in range(AUGMENTED_VIEWS * number, AUGMENTED_VIEWS * (number + 1)):
            inputs, changed = self.plain(images, labels, view)
            check_same_frame(changed, labels, "loss.consistency")
            views.append(self.augment(inputs, view))
            shared = shared.where(changed == labels, IGNORE)
        return torch.cat(views), shared

    def clean(self, images: Tensor) -> Tensor:
        """Normalise images, and do not augment them."""
        return self.normalise(images.permute(0, 3, 1, 2))


def check_same_frame(augmented: Tensor, clean: Tensor, purpose: str) -> None:
    """Refuse augmented labels of another shape than the clean ones."""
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
