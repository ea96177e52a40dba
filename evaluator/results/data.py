"""The data of a result: its pixel counts and their provenance. No score is computed here."""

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

FILE_HASHES = ("label_hashes", "image_hashes")  # arrays that a run verifies but does not store


@dataclass(repr=False, eq=False)
class ResultData:
    """The contents of a result file: one model's pixel counts on one benchmark, with provenance.

    Attributes:
        description: The benchmark's id, dataset, settings and image ids.
        digests: The digest of the labels, and of each condition's images.
        provenance: The model's name, what its authors declare, and how it was run.
        arrays: The named count arrays of each condition and then of each attack, keyed by the name
            of the condition or attack.
        attack_settings: The settings of each attack that has counts in `arrays`.
        code: The hash of each of the user's Python files that the run executed.
        samples: The sample size K of each condition that has only some of the images.
        old_boundaries: The conditions whose Boundary IoU was counted with the outdated definition
            of release 0.3.0.
        user_corruptions: The names of the extra corruptions that were made by a user's function.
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
        """The pixel counts of each condition, by name, with extra corruptions last.

        A condition's per-image arrays cover the images that `rows(condition)` lists.
        """
        attacks = {attack.name for attack in self.attack_settings}
        return {name: Counts.among(own) for name, own in self.arrays.items() if name not in attacks}

    @property
    def attacks(self) -> dict[Attack, Counts]:
        """The pixel counts under each adversarial attack on the clean images."""
        return {attack: Counts.among(self.arrays[attack.name]) for attack in self.attack_settings}

    @property
    def measures(self) -> dict[str, Arrays]:
        """The count arrays of the optional measures, by condition or attack and then by measure."""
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
        """The class names, in the order of their ids."""
        return self.dataset.classes

    @property
    def true_pixels(self) -> np.ndarray:
        """The number of ground-truth pixels of each class in each image, as (image, class)."""
        return next(iter(self.counts.values())).true

    @property
    def images_by_class(self) -> dict[str, int]:
        """The number of images whose ground truth contains each class, by class name."""
        images = np.count_nonzero(self.true_pixels, axis=0)
        return dict(zip(self.classes, images.tolist(), strict=True))

    @property
    def images(self) -> int:
        """The number of images that the result covers. They are the benchmark's first images."""
        return len(self.true_pixels)

    @property
    def is_limited(self) -> bool:
        """Whether the result covers only the benchmark's first few images, as after `--limit`."""
        return self.images < len(self.description.ids)

    @property
    def sample(self) -> int | None:
        """The sample size K, or None if the 80 conditions were not sampled.

        K is the number of the 80 corrupted conditions in which each image was scored. If conditions
        were sampled at different K, this is the smallest.
        """
        return min((k for n, k in self.samples.items() if n in CONDITIONS_BY_NAME), default=None)

    @property
    def inexact(self) -> Collection[str]:
        """The conditions that lack some of the benchmark's images, so that mIoU_c is not exact."""
        return self.counts.keys() if self.is_limited else self.samples.keys()

    @property
    def missing(self) -> list[str]:
        """The names of the conditions, among the paper's 81, that the result lacks."""
        return [name for name in CONDITIONS_BY_NAME if name not in self.counts]

    @property
    def complete(self) -> bool:
        """Whether the result has every image, clean and in all 80 conditions."""
        return not (self.missing or self.is_limited or self.sample)

    def rows(self, condition: str = "clean") -> np.ndarray:
        """Return the indices of the images that were counted in one condition.

        Args:
            condition: The name of the condition, or of an attack.

        Returns:
            Indices into the benchmark's list of image ids, in ascending order.

        Raises:
            InputError: If the result has no such condition or attack.

        Examples:
            >>> [bench.ids[row] for row in result.rows("fog_3")]
        """
        check_choice("condition", name := str(condition), self.arrays)
        if name not in self.samples:
            return np.arange(self.images)
        return sampling_schedule(self.description.ids[: self.images]).rows(name, self.samples[name])
