"""The 81 standard conditions (clean, and 16 corruptions at 5 severities), and the extra ones."""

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
"""The names of the paper's 16 corruptions, in the order of its tables."""
SEVERITIES = (1, 2, 3, 4, 5)
# The ImageNet-C corruptions that the paper omits.
IMAGENET_C_EXTRAS = ("zoom_blur", "pixelate", "elastic_transform")
PHONE_CORRUPTIONS = ("low_light", "chat_compression")
# Like a user's own corruptions, the built-in extra corruptions never count towards mIoU_c.
EXTRAS = (*IMAGENET_C_EXTRAS, *PHONE_CORRUPTIONS)
IMAGENET_C_VALIDATION = ("gaussian_blur", "speckle_noise", "saturate", "spatter")
IMAGENET_C = (
    *(name for name in CORRUPTIONS if name not in IMAGENET_C_VALIDATION),
    *IMAGENET_C_EXTRAS,
)
EXTRA_NAME = re.compile(r"[a-z][a-z0-9_]{0,63}")


class Condition(NamedTuple):
    """One corruption at one severity. The clean condition is `Condition("clean", 0)`.

    Attributes:
        corruption: The name of the corruption, such as `fog`, or `clean`.
        severity: The severity from 1 to 5, or 0 for the clean condition.

    Examples:
        >>> manifests.Condition("fog", 3).name
        'fog_3'
    """

    corruption: str
    severity: int

    @property
    def name(self) -> str:
        """The condition's name, such as `fog_3` or `clean`."""
        return f"{self.corruption}_{self.severity}" if self.severity else self.corruption

    def __str__(self) -> str:
        return self.name


def at_severities(
    corruptions: Iterable[str], severities: Sequence[int] = SEVERITIES
) -> tuple[Condition, ...]:
    """Return a condition for each of the given corruptions at each of the given severities."""
    return tuple(Condition(name, severity) for name in corruptions for severity in severities)


CLEAN = Condition("clean", 0)
CORRUPTED = at_severities(CORRUPTIONS)
CONDITIONS = (CLEAN, *CORRUPTED)
"""All 81 conditions: the clean one, and then each corruption at severities 1 to 5."""
CONDITIONS_BY_NAME = {condition.name: condition for condition in CONDITIONS}


def checked_condition(corruption: str, severity: int, extras: Sequence[str] = EXTRAS) -> Condition:
    """Return the condition for a corruption and a severity, or raise `InputError` for a bad value.

    The corruption must be one of the paper's 16 or one of `extras`, and the severity an integer
    from 1 to 5.
    """
    check_choice("corruption", corruption, [*CORRUPTIONS, *extras])
    if isinstance(severity, bool) or not isinstance(severity, Integral):
        raise unknown_choice("severity", severity, SEVERITIES)
    check_choice("severity", severity, SEVERITIES)
    return Condition(corruption, int(severity))


@functools.lru_cache(maxsize=1024)
def parse_condition(name: str) -> Condition | None:
    """Parse a name such as `fog_3` or `clean` into a condition, or return None if it is not one.

    Any lower-case identifier is accepted as the corruption, because it may be a user's own.
    """
    corruption, _, severity = name.rpartition("_")
    if EXTRA_NAME.fullmatch(corruption) and severity in map(str, SEVERITIES):
        return Condition(corruption, int(severity))
    return CLEAN if name == CLEAN.name else None


def conditions_among(names: Iterable[str]) -> list[Condition]:
    """Parse the condition names among `names`, and return the conditions in the standard order.

    The order is clean, the paper's corruptions, the built-in extra corruptions, and then users'
    corruptions alphabetically. Duplicates and other names, such as `labels`, are dropped.
    """
    known = [CLEAN.name, *CORRUPTIONS, *EXTRAS]

    def place(condition: Condition) -> tuple[int, Condition]:
        is_known = condition.corruption in known
        return known.index(condition.corruption) if is_known else len(known), condition

    return sorted(filter(None, map(parse_condition, set(names))), key=place)


def extras_among(names: Iterable[str]) -> list[str]:
    """Return the extra corruptions (any beyond the paper's 16) that occur in condition names."""
    extra = (c for c in conditions_among(names) if c.name not in CONDITIONS_BY_NAME)
    return list(dict.fromkeys(condition.corruption for condition in extra))


def listed_names(names: str | Iterable[str]) -> list[str]:
    """Return the names as a list. A single string is split at commas, as on the command line."""
    return [part.strip() for part in names.split(",")] if isinstance(names, str) else list(names)


def listed_corruptions(corruptions: str | Iterable[str]) -> list[str]:
    """Return a list of corruption names, with each group such as `blur` expanded to its members."""
    return [member for name in listed_names(corruptions) for member in GROUPS.get(name, [name])]


def listed_severities(severities: int | Iterable[int]) -> list[int]:
    """Return the severities as a list, whether one integer or several were given."""
    return list(severities) if isinstance(severities, Iterable) else [severities]


def select_conditions(
    corruptions: str | Iterable[str] | None = None,
    severities: int | Iterable[int] | None = None,
    extras: Sequence[str] = (),
) -> list[Condition]:
    """Return the clean condition, followed by the chosen corruptions at the chosen severities.

    `extras` names the corruptions that are available in addition to the paper's 16. Passing None
    selects all available corruptions, or all five severities.
    """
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
