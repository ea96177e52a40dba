"""The passes over the images that a run is asked for."""

from collections.abc import Iterable
from typing import NamedTuple

from evaluator.attacks import Attack
from manifests.benchmark import Benchmark
from manifests.conditions import (
    CLEAN,
    EXTRAS,
    extras_among,
    listed_corruptions,
    listed_severities,
    select_conditions,
)
from manifests.support.errors import InputError, first_few


class Task(NamedTuple):
    """One pass over the images: a condition, or an attack on the clean ones."""

    condition: str
    attack: Attack | None = None

    @property
    def name(self) -> str:
        return self.attack.name if self.attack else self.condition


def condition_tasks(
    benchmark: Benchmark,
    corruptions: str | Iterable[str] | None,
    severities: int | Iterable[int] | None,
) -> list[Task]:
    """All that the benchmark has of the choice. It must have something of each one named."""
    corruptions = None if corruptions is None else listed_corruptions(corruptions)
    severities = None if severities is None else listed_severities(severities)
    built = benchmark.conditions
    extras = list(dict.fromkeys([*EXTRAS, *extras_among(map(str, built))]))
    chosen = [c for c in select_conditions(corruptions, severities, extras) if c in built]
    lacking = [name for name in corruptions or () if all(c.corruption != name for c in chosen)]
    lacking += [f"severity {s}" for s in severities or () if all(c.severity != s for c in chosen)]
    if lacking or CLEAN not in chosen:
        raise InputError(
            f"{benchmark.path} has no images of {first_few(lacking) or 'any condition'}. "
            "Run its build again, without --labels-only, to add them."
        )
    return [Task(condition.name) for condition in chosen]
