"""The data of a result: its counts by name, and where they came from. It computes no score."""

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from evaluator.attacks import Attack
from evaluator.measures.measure import Arrays
from evaluator.metrics.counts import Counts
from evaluator.results.provenance import Provenance
from evaluator.sampling import sampling_schedule
from manifests.conditions import CONDITIONS_BY_NAME, conditions_among
from manifests.manifest import Description
from manifests.sources.datasets import Dataset
from manifests.support.errors import check_choice

FILE_HASHES = ("label_hashes", "image_hashes")  # these arrays are checked in a run, and not kept


@dataclass(repr=False, eq=False)
class ResultData:
    """Everything that a result file holds.

    Attributes:
        description: The benchmark's id, dataset, settings and image ids.
        digests: The digest of the labels, and of each condition's images.
        provenance: The model's name, what its maker declares, and how it was run.
        arrays: The named arrays of each condition and then of each attack, by its name.
        attack_settings: The attacks among those.
        code: The hash of each file of the user's that was run.
        samples: The sample size K of each condition that has only some of the images.
        old_boundaries: The conditions whose boundaries release 0.3.0 counted, by its definition.
        user_corruptions: The extra corruptions that a user's function made.
    """

    description: Description
    digests: dict[str, str]
    provenance: Provenance
    arrays: dict[str, Arrays]
    attack_settings: tuple[Attack, ...] = ()
    code: dict[str, str] = field(default_factory=dict)
    samples: dict[str, int] = field(default_factory=dict)
    old_boundaries: tuple[str, ...] = ()
    user_corruptions: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        """Put the conditions in the paper's order, so that equal results have equal files."""
        attacks = {attack.name: attack for attack in self.attack_settings}
        conditions = [c.name for c in conditions_among(self.arrays.keys() - attacks.keys())]
        self.attack_settings = tuple(attacks.values())
        self.samples = {name: self.samples[name] for name in conditions if name in self.samples}
        self.arrays = {
            name: {key: array for key, array in self.arrays[name].items() if key not in FILE_HASHES}
            for name in [*conditions, *attacks]
        }

    @cached_property
    def counts(self) -> dict[str, Counts]:
        """The pixel counts of each condition, for the images in its `rows`. Extras come last."""
        attacks = {attack.name for attack in self.attack_settings}
        return {name: Counts.among(own) for name, own in self.arrays.items() if name not in attacks}

    @property
    def attacks(self) -> dict[Attack, Counts]:
        """The pixel counts under each attack on the clean images."""
        return {attack: Counts.among(self.arrays[attack.name]) for attack in self.attack_settings}

    @property
    def measures(self) -> dict[str, Arrays]:
        """The counts of the optional metrics, by the name of a condition or an attack."""
        return {
            name: {key: array for key, array in own.items() if key not in Counts._fields}
            for name, own in self.arrays.items()
        }

    @property
    def name(self) -> str:
        """The model's name in tables."""
        return self.provenance.name

    @property
    def benchmark(self) -> str:
        """The benchmark's id."""
        return self.description.id

    @property
    def dataset(self) -> Dataset:
        """The definition of the benchmark's dataset."""
        return self.description.dataset

    @property
    def classes(self) -> tuple[str, ...]:
        """The class names, by id."""
        return self.dataset.classes

    @property
    def true_pixels(self) -> np.ndarray:
        """How many pixels of each class the truth has, as (image, class)."""
        return next(iter(self.counts.values())).true

    @property
    def images_by_class(self) -> dict[str, int]:
        """How many images have each class in their truth."""
        images = np.count_nonzero(self.true_pixels, axis=0)
        return dict(zip(self.classes, images.tolist(), strict=True))

    @property
    def images(self) -> int:
        """How many of the benchmark's images the result covers, from the first."""
        return len(self.true_pixels)

    @property
    def is_limited(self) -> bool:
        """Whether the result covers only the first of the benchmark's images."""
        return self.images < len(self.description.ids)

    @property
    def sample(self) -> int | None:
        """How many of the 80 conditions each image was shown in, or None if none was left out."""
        return min((k for n, k in self.samples.items() if n in CONDITIONS_BY_NAME), default=None)

    @property
    def inexact(self) -> Collection[str]:
        """The conditions that lack some of the benchmark's images, and so cannot give mIoU_c."""
        return self.counts.keys() if self.is_limited else self.samples.keys()

    @property
    def missing(self) -> list[str]:
        """The names of those of the paper's 81 conditions that the result lacks."""
        return [name for name in CONDITIONS_BY_NAME if name not in self.counts]

    @property
    def complete(self) -> bool:
        """Whether the result has every image, clean and in all 80 conditions."""
        return not (self.missing or self.is_limited or self.sample)

    def rows(self, condition: str = "clean") -> np.ndarray:
        """Return the images that were counted in one condition.

        Args:
            condition: The name of the condition, or of an attack.

        Returns:
            The images' places among the benchmark's ids, ascending.

        Example:
            >>> [bench.ids[row] for row in result.rows("fog_3")]
        """
        check_choice("condition", name := str(condition), self.arrays)
        if name not in self.samples:
            return np.arange(self.images)
        return sampling_schedule(self.description.ids[: self.images]).rows(name, self.samples[name])
