"""Turn names that users chose into safe file names."""

import re
import unicodedata
from collections.abc import Sequence


def slugs(names: Sequence[str]) -> list[str]:
    """Return a unique file-name stem for each name, using only a-z, digits and hyphens.

    Names that would collide get the suffixes `-2`, `-3` and so on.
    """
    found: list[str] = []
    for name in names:
        plain = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode().lower()
        stem = "-".join(re.findall(r"[a-z0-9]+", plain))[:60] or "model"
        numbered = (f"{stem}-{n}" if n > 1 else stem for n in range(1, len(names) + 1))
        found.append(next(slug for slug in numbered if slug not in found))
    return found
