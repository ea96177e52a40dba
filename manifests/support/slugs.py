"""File names for names that users chose."""

import re
import unicodedata
from collections.abc import Sequence


def slugs(names: Sequence[str]) -> list[str]:
    """A different, plain file name for each of the names."""
    found: list[str] = []
    for name in names:
        plain = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode().lower()
        stem = "-".join(re.findall(r"[a-z0-9]+", plain))[:60] or "model"
        numbered = (f"{stem}-{n}" if n > 1 else stem for n in range(1, len(names) + 1))
        found.append(next(slug for slug in numbered if slug not in found))
    return found
