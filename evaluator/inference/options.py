"""The options of `run`, validated and grouped by the step that needs them."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from evaluator.attacks import Attack
from evaluator.measures import chosen_measures
from evaluator.measures.measure import Measure
from evaluator.results.provenance import SubmissionInfo
from evaluator.results.storage import check_destination
from evaluator.sampling import FULL_SAMPLE
from human_parsers.adaptation import Function
from manifests.support.errors import InputError, check_choice
from manifests.support.records import checked_name, read_toml, validated
from manifests.support.slugs import slugs

LARGEST_SCALE = 4


@dataclass(frozen=True, kw_only=True)
class Loading:
    """The options for loading a model. `run` documents each field."""

    weights: str | Path | None = None
    weights_key: str | None = None
    preprocessing: str | Path | Mapping[str, Any] | None = None
    set: Iterable[str] | Mapping[str, Any] = ()
    device: str = "auto"
    precision: str = "fp32"
    compile: bool = False
    adapt: str | Function | None = None


@dataclass(frozen=True, kw_only=True)
class Inference:
    """The options for feeding images to a network, such as flips and scales.

    `run` documents each field.
    """

    flip: bool = False
    scales: Sequence[float] | None = None
    geometry: str = "exact"
    online: bool = False
    batch_size: int | None = None
    jobs: int | None = None

    def __post_init__(self) -> None:
        if not self.distinct_scales or not all(
            0 < s <= LARGEST_SCALE for s in self.distinct_scales
        ):
            raise InputError(
                f"Scales must be above 0 and at most {LARGEST_SCALE}, such as 0.5,1,1.5."
            )
        if not isinstance(self.flip, bool):
            raise InputError(f"flip must be True or False, not {self.flip!r}.")
        check_choice("geometry", self.geometry, ["exact", "paper"])
        _check_count("batch_size", self.batch_size)

    @cached_property
    def distinct_scales(self) -> tuple[float, ...]:
        """The test-time scales in ascending order, without duplicates. The default is `(1.0,)`."""
        return (1.0,) if self.scales is None else tuple(sorted(set(map(float, self.scales))))


@dataclass(frozen=True, kw_only=True)
class Request:
    """The conditions, attacks, measures and images that a run is asked to evaluate."""

    conditions: Sequence[str]
    attacks: Sequence[Attack] = ()
    measures: Sequence[Measure] = field(default_factory=chosen_measures)
    sample: int = FULL_SAMPLE
    limit: int | None = None

    def __post_init__(self) -> None:
        _check_count("limit", self.limit)

    @property
    def names(self) -> list[str]:
        """The names of the requested conditions, followed by the names of the requested attacks."""
        return [*self.conditions, *(attack.name for attack in self.attacks)]


@dataclass(frozen=True, kw_only=True)
class Destination:
    """Where a run writes its result and masks, and whether it may resume or overwrite them."""

    out: str | Path | None
    masks: str | Path | None
    submitted: SubmissionInfo  # the user's declarations, with a name only if the user gave one
    resume: bool
    overwrite: bool

    def file_for(self, name: str) -> Path | None:
        """Return the path of the result file, or None if the result is not to be saved.

        If `out` is a folder, the file in it is named after the model's `name`.
        """
        if self.out is None:
            return None
        path = Path(self.out)
        return path / f"{slugs([name])[0]}.h5" if self._is_folder else path

    def check(self) -> None:
        """Validate the result's path early, since loading the model may need a long download."""
        if self.out is not None and not self._is_folder:
            check_destination(Path(self.out))

    @property
    def _is_folder(self) -> bool:
        return Path(str(self.out)).is_dir() or str(self.out).endswith(("/", os.sep))


def read_declarations(submission: str | Path | None, name: str | None) -> SubmissionInfo:
    """Read the user's `submission.toml`, if one is given. `name` overrides the name in it."""
    stated = read_toml(Path(submission)) if submission else {}
    stated |= {} if name is None else {"name": checked_name(name, "--name")}
    return validated(SubmissionInfo, stated, submission)


def _check_count(option: str, count: int | None) -> None:
    if count is not None and count < 1:
        raise InputError(f"{option} must be 1 or more, not {count}.")
