"""The 81 conditions: the clean images, and 16 corruptions at 5 severities."""

from collections.abc import Iterable
from numbers import Integral
from typing import NamedTuple

from manifests.support.errors import InputError, check_choice, unknown_choice

GROUPS = {
    "blur": ("defocus_blur", "gaussian_blur", "motion_blur", "glass_blur"),
    "noise": ("gaussian_noise", "impulse_noise", "shot_noise", "speckle_noise"),
    "digital": ("brightness", "contrast", "saturate", "jpeg_compression"),
    "weather": ("fog", "frost", "snow", "spatter"),
}
GROUP_OF = {corruption: group for group, members in GROUPS.items() for corruption in members}
CORRUPTIONS = tuple(GROUP_OF)
SEVERITIES = (1, 2, 3, 4, 5)


class Condition(NamedTuple):
    """A corruption at a severity. The clean condition is `Condition("clean", 0)`."""

    corruption: str
    severity: int

    @property
    def name(self) -> str:
        """`clean`, or such as `fog_3`."""
        return f"{self.corruption}_{self.severity}" if self.severity else self.corruption

    def __str__(self) -> str:
        return self.name


CLEAN = Condition("clean", 0)
CORRUPTED = tuple(Condition(name, severity) for name in CORRUPTIONS for severity in SEVERITIES)
CONDITIONS = (CLEAN, *CORRUPTED)
CONDITIONS_BY_NAME = {condition.name: condition for condition in CONDITIONS}


def checked_condition(corruption: str, severity: int) -> Condition:
    check_choice("corruption", corruption, CORRUPTIONS)
    if isinstance(severity, bool) or not isinstance(severity, Integral):
        raise unknown_choice("severity", severity, SEVERITIES)
    check_choice("severity", severity, SEVERITIES)
    return Condition(corruption, int(severity))


def select_conditions(
    corruptions: Iterable[str] | None = None, severities: Iterable[int] | None = None
) -> list[Condition]:
    """Clean, then the chosen corruptions at the chosen severities, in the paper's order."""
    if isinstance(corruptions, str):
        raise InputError(f"corruptions is a list of names: write [{corruptions!r}].")
    levels = SEVERITIES if severities is None else list(severities)
    chosen = {
        checked_condition(corruption, severity)
        for corruption in (CORRUPTIONS if corruptions is None else corruptions)
        if corruption != CLEAN.name
        for severity in levels
    }
    return [CLEAN, *(condition for condition in CORRUPTED if condition in chosen)]
