"""A contact sheet that shows the effect of each augmentation on one image."""

from pathlib import Path

import numpy as np
import torch

from heteraug.augment.composition import HeterAug
from heteraug.augment.fourier_waves import FourierWaves
from heteraug.augment.grid_mask import GridMask
from heteraug.augment.prime import Prime
from human_parsers.transforms.preprocessing import IMAGENET_MEAN, IMAGENET_STD
from manifests.imaging.sheets import check_sheet_name, draw_sheet, save_sheet
from manifests.imaging.viewing import read_photograph

TILE_SIDE = 256
DRAWS = 5


def write_preview(image: Path, *, out: Path, seed: int = 0) -> None:
    """Write a contact sheet of one image, with a row of random examples for each augmentation.

    Values are clipped to 0 to 255 for display, although training does not clip the output of
    model-aware augmentation.
    """
    check_sheet_name(out)
    picture = read_photograph(image)
    picture.thumbnail((TILE_SIDE, TILE_SIDE))
    original = np.array(picture)
    mean, std = (255 * torch.tensor(values) for values in (IMAGENET_MEAN, IMAGENET_STD))
    batch = ((torch.from_numpy(original) - mean) / std).permute(2, 0, 1).expand(DRAWS, -1, -1, -1)

    def heteraug(image_aware: float, model_aware: float, mix: bool = True) -> HeterAug:
        return HeterAug(
            mean=IMAGENET_MEAN,
            std=IMAGENET_STD,
            image_aware=image_aware,
            model_aware=model_aware,
            mix=mix,
            seed=seed,
        )

    augmentations = {
        "chain": heteraug(1, 0, mix=False),
        "image-aware": heteraug(1, 0),
        "model-aware": heteraug(0, 1),
        "HeterAug (both)": heteraug(1, 1),
        "GridMask": GridMask(share=1, seed=seed),
        "PRIME": Prime(mean=IMAGENET_MEAN, std=IMAGENET_STD, seed=seed),
        "Fourier waves": FourierWaves(mean=IMAGENET_MEAN, std=IMAGENET_STD, seed=seed),
    }
    rows = []
    for name, augment in augmentations.items():
        draws = (augment(batch).permute(0, 2, 3, 1) * std + mean).round().clamp(0, 255).byte()
        rows.append([("original", original), *((name, draw.numpy()) for draw in draws)])
    save_sheet(draw_sheet(rows, side=TILE_SIDE), out)
