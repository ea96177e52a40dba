"""The corruptions that a recipe trains on: `augment.test_corruptions` and `augment.train_on`."""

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
from manifests.support.user_code import names_function

IMAGE_ID = "training"
SEEDS = 1 << 62


class TrainingCorruptions:
    """Corrupts images as a benchmark does: at their own size, before any warp.

    Attributes:
        are_used: Whether the recipe corrupts any image.
        hashes: The hash of each of the user's functions, by its `file.py:function`.
        history: What a model that is trained with them must declare.
    """

    def __init__(self, settings: Augment) -> None:
        self._settings = settings
        chosen = listed_corruptions(settings.train_on)
        names = [name for name in chosen if not names_function(name)]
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
        """Return a corrupted copy of the image, or the image itself if the draw spares it."""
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
