"""How corruptions, metrics and models are named in headings and in sentences."""

import re
from collections.abc import Sequence

# The end of a name such as mIoU_c, which HTML and LaTeX set as a subscript.
SUBSCRIPT = re.compile(r"(?:(?<=mIoU)|(?<=F1)|(?<=ccuracy|ecision|ability)|(?<=Recall))\\?_c\b")


def listed(names: Sequence[str]) -> str:
    """Return some names as a sentence lists them: `a, b and c`."""
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def short_title(corruption: str) -> str:
    """Return a heading such as `Defocus`, which stands under its group's heading, `Blur`."""
    word = corruption.split("_")[0]
    return word.upper() if word == "jpeg" else word.capitalize()


def long_title(corruption: str) -> str:
    """Return a heading such as `Defocus blur`."""
    return " ".join([short_title(corruption), *corruption.split("_")[1:]])


def in_a_sentence(corruption: str) -> str:
    """Return a name such as `defocus blur` or `JPEG compression`."""
    title = long_title(corruption)
    return title if title.startswith(("JPEG", "Gaussian")) else title.lower()
