"""Corruption of training images, for a recipe's `augment.test_corruptions` and `train_on`."""

import numpy as np

from heteraug.recipe import Augment
from human_parsers.models.history import History
from manifests.conditions import (
    CORRUPTED,
    CORRUPTIONS,
    EXTRAS,
    Condition,
    at_severities,
    listed_corruptions,
)
from manifests.corruptions.engines import run_engine
from manifests.corruptions.user_functions import parse_extras
from manifests.support.errors import check_choice
from manifests.support.user_code import is_function_reference

IMAGE_ID = "training"
SEEDS = 1 << 62


class TrainingCorruptions:
    """A callable that applies a recipe's corruptions to training images at random.

    As in a benchmark, an image is corrupted at its own size, before any geometric transform.

    Attributes:
        are_used: Whether the recipe corrupts any images.
        hashes: The file hash of each user-defined corruption, keyed by its `file.py:function`.
        history: A record of these corruptions, which is stored with the trained model.
    """

    def __init__(self, settings: Augment) -> None:
        self._settings = settings
        chosen = listed_corruptions(settings.train_on)
        names = [name for name in chosen if not is_function_reference(name)]
        for name in names:
            check_choice("corruption", name, [*CORRUPTIONS, *EXTRAS, "file.py:function"])
        extras = parse_extras(name for name in chosen if name not in CORRUPTIONS)
        self._functions = {name: function for name, function in extras.items() if function}
        trained_on = tuple(dict.fromkeys([*names, *extras]))
        self._conditions = at_severities(trained_on)
        self.are_used = bool(settings.test_corruptions or trained_on)
        self.hashes = {f.reference: f.file_sha256 for f in self._functions.values()}
        sees_the_test = settings.test_corruptions > 0 or not set(names).isdisjoint(CORRUPTIONS)
        self.history = History(sees_the_test, trained_on)

    def __call__(self, image: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Return a corrupted copy of the image, or the same array if no corruption is drawn."""
        choices = [
            (self._settings.test_corruptions, CORRUPTED),
            (self._settings.train_on_share, self._conditions),
        ]
        for share, conditions in choices:
            if share and conditions and random.random() < share:
                condition = conditions[random.integers(len(conditions))]
                image = self._corrupted(image, condition, int(random.integers(SEEDS)))
        return image

    def _corrupted(self, image: np.ndarray, condition: Condition, seed: int) -> np.ndarray:
        if function := self._functions.get(condition.corruption):
            return function.corrupt(image, condition.severity, seed, IMAGE_ID)
        return run_engine("fast", image, condition, seed, IMAGE_ID)
