"""How corruptions, metrics and models are named in headings and in sentences."""

import re
from collections.abc import Sequence

from manifests.support.records import without_controls

# SUBSCRIPT matches the `_c` after these words, as in mIoU_c. HTML and LaTeX set it as a subscript.
METRIC_WORDS = ("mIoU", "F1", "accuracy", "Precision", "Recall", "Stability", "stability")
SUBSCRIPT = re.compile(
    f"(?:{'|'.join(f'(?<=(?<![^ (]){word})' for word in METRIC_WORDS)})" + r"\\?_c(?![^ .,;:)])"
)


def one_line(text: str) -> str:
    """Return the text on one line, with control characters removed and whitespace collapsed."""
    return " ".join(without_controls(text).split())


def listed(names: Sequence[str]) -> str:
    """Join names as in a sentence: `a, b and c`."""
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def short_title(corruption: str) -> str:
    """Return a corruption's short heading, such as `Defocus`, for use under its group's heading."""
    word = corruption.split("_")[0]
    return word.upper() if word == "jpeg" else word.capitalize()


def long_title(corruption: str) -> str:
    """Return a corruption's full heading, such as `Defocus blur`."""
    return " ".join([short_title(corruption), *corruption.split("_")[1:]])


def in_a_sentence(corruption: str) -> str:
    """Return a corruption's name for running text, such as `defocus blur` or `JPEG compression`."""
    title = long_title(corruption)
    return title if title.startswith(("JPEG", "Gaussian")) else title.lower()
