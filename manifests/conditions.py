"""The 81 conditions (the clean images, and 16 corruptions at 5 severities), and extra ones."""

import functools
import re
from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import NamedTuple

from manifests.support.errors import check_choice, unknown_choice

GROUPS = {
    "blur": ("defocus_blur", "gaussian_blur", "motion_blur", "glass_blur"),
    "noise": ("gaussian_noise", "impulse_noise", "shot_noise", "speckle_noise"),
    "digital": ("brightness", "contrast", "saturate", "jpeg_compression"),
    "weather": ("fog", "frost", "snow", "spatter"),
}
GROUP_OF = {corruption: group for group, members in GROUPS.items() for corruption in members}
CORRUPTIONS = tuple(GROUP_OF)
SEVERITIES = (1, 2, 3, 4, 5)
IMAGENET_C_EXTRAS = ("zoom_blur", "pixelate", "elastic_transform")  # those that the paper omits
PHONE_CORRUPTIONS = ("low_light", "chat_compression")
# Like a user's own corruptions, the built-in extra ones never enter mIoU_c.
EXTRAS = (*IMAGENET_C_EXTRAS, *PHONE_CORRUPTIONS)
IMAGENET_C_VALIDATION = ("gaussian_blur", "speckle_noise", "saturate", "spatter")
IMAGENET_C = (
    *(name for name in CORRUPTIONS if name not in IMAGENET_C_VALIDATION),
    *IMAGENET_C_EXTRAS,
)
EXTRA_NAME = re.compile(r"[a-z][a-z0-9_]{0,63}")


class Condition(NamedTuple):
    """A corruption at a severity. The clean condition is `Condition("clean", 0)`.

    Example:
        >>> manifests.Condition("fog", 3).name
        'fog_3'
    """

    corruption: str
    severity: int

    @property
    def name(self) -> str:
        """`clean`, or such as `fog_3`."""
        return f"{self.corruption}_{self.severity}" if self.severity else self.corruption

    def __str__(self) -> str:
        return self.name


def at_severities(
    corruptions: Iterable[str], severities: Sequence[int] = SEVERITIES
) -> tuple[Condition, ...]:
    return tuple(Condition(name, severity) for name in corruptions for severity in severities)


CLEAN = Condition("clean", 0)
CORRUPTED = at_severities(CORRUPTIONS)
CONDITIONS = (CLEAN, *CORRUPTED)
CONDITIONS_BY_NAME = {condition.name: condition for condition in CONDITIONS}


def checked_condition(corruption: str, severity: int, extras: Sequence[str] = EXTRAS) -> Condition:
    check_choice("corruption", corruption, [*CORRUPTIONS, *extras])
    if isinstance(severity, bool) or not isinstance(severity, Integral):
        raise unknown_choice("severity", severity, SEVERITIES)
    check_choice("severity", severity, SEVERITIES)
    return Condition(corruption, int(severity))


@functools.lru_cache(maxsize=1024)
def parse_condition(name: str) -> Condition | None:
    """The condition of this name. Any plain word at a severity may be an extra one."""
    corruption, _, severity = name.rpartition("_")
    if EXTRA_NAME.fullmatch(corruption) and severity in map(str, SEVERITIES):
        return Condition(corruption, int(severity))
    return CLEAN if name == CLEAN.name else None


def conditions_among(names: Iterable[str]) -> list[Condition]:
    """The paper's conditions in its order, then our extras, then users' by name."""
    known = [CLEAN.name, *CORRUPTIONS, *EXTRAS]

    def place(condition: Condition) -> tuple[int, Condition]:
        is_known = condition.corruption in known
        return known.index(condition.corruption) if is_known else len(known), condition

    return sorted(filter(None, map(parse_condition, set(names))), key=place)


def extras_among(names: Iterable[str]) -> list[str]:
    """The extra corruptions that these conditions are of."""
    extra = (c for c in conditions_among(names) if c.name not in CONDITIONS_BY_NAME)
    return list(dict.fromkeys(condition.corruption for condition in extra))


def listed_names(names: str | Iterable[str]) -> list[str]:
    """One string stands for its comma-separated parts, as on the command line."""
    return [part.strip() for part in names.split(",")] if isinstance(names, str) else list(names)


def listed_corruptions(corruptions: str | Iterable[str]) -> list[str]:
    """With each group's name replaced by its members."""
    return [member for name in listed_names(corruptions) for member in GROUPS.get(name, [name])]


def listed_severities(severities: int | Iterable[int]) -> list[int]:
    return list(severities) if isinstance(severities, Iterable) else [severities]


def select_conditions(
    corruptions: str | Iterable[str] | None = None,
    severities: int | Iterable[int] | None = None,
    extras: Sequence[str] = (),
) -> list[Condition]:
    """Clean, then the chosen corruptions at the chosen severities. `extras` may be chosen too."""
    names = [*CORRUPTIONS, *extras] if corruptions is None else listed_corruptions(corruptions)
    levels = SEVERITIES if severities is None else listed_severities(severities)
    chosen = [
        checked_condition(corruption, severity, extras).name
        for corruption in names
        if corruption != CLEAN.name
        for severity in levels
    ]
    return conditions_among([CLEAN.name, *chosen])


def group_of(condition: Condition) -> str:
    """Return a condition's group in a data frame: one of the paper's four, `extra` or `clean`."""
    return GROUP_OF.get(condition.corruption, "extra") if condition.severity else condition.name
