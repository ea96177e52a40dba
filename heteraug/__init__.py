"""HeterAug's augmentations, and a trainer for the paper's baselines."""

from typing import TYPE_CHECKING

from manifests.exports import lazy_exports

if TYPE_CHECKING:
    from heteraug.augment.composition import HeterAug
    from heteraug.augment.grid_mask import GridMask
    from heteraug.augment.image_aware import ImageAwareAugment
    from heteraug.augment.model_aware import ModelAwareAugment
    from heteraug.trainer import train

__all__ = ["GridMask", "HeterAug", "ImageAwareAugment", "ModelAwareAugment", "train"]

__getattr__ = lazy_exports(
    __name__,
    trainer=["train"],
    **{
        "augment.composition": ["HeterAug"],
        "augment.grid_mask": ["GridMask"],
        "augment.image_aware": ["ImageAwareAugment"],
        "augment.model_aware": ["ModelAwareAugment"],
    },
)
