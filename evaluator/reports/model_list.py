"""The text that the `evaluator models` command prints."""

import textwrap

from evaluator.baselines import shipped_names
from evaluator.reports.terminal import WIDTH
from human_parsers.zoo import ModelEntry, list_models, model_names, read_entry
from manifests.support.errors import check_choice

HEADING_WIDTH = 14


def described_models(name: str | None = None) -> str:
    """Return a short description of every model in the zoo, or a full one of the named model."""
    if name is not None:
        check_choice("model", name, model_names())
        entry = read_entry(name)
        return _paragraph(entry, _rows(entry) | _details(entry))
    ending = (
        "`evaluator models NAME` also gives its classes, and where its weights come from. Shipped "
        f"results, for `evaluator report --baseline`: {', '.join(shipped_names())}."
    )
    paragraphs = [_paragraph(entry, _rows(entry)) for entry in list_models()]
    return "\n\n".join([*paragraphs, textwrap.fill(ending, WIDTH, break_on_hyphens=False)])


def _rows(entry: ModelEntry) -> dict[str, str]:
    whose = f"as in {entry.classes}" if isinstance(entry.classes, str) else "of its own"
    return {
        "Classes": f"{len(entry.class_names)} classes {whose}",
        "Size": f"{entry.million_parameters:g} million parameters",
        "Trained on": entry.trained_on,
        "May have seen": ", ".join(
            f"the test images of {name}" for name in entry.trained_on_test_images
        ),
        "Terms": entry.terms,
        "Run by us": "yes"
        if entry.we_ran_it
        else "no, so look at its masks before you trust its scores",
    }


def _details(entry: ModelEntry) -> dict[str, str]:
    download = entry.download
    return {
        "Class ids": ", ".join(f"{index} {name}" for index, name in enumerate(entry.class_names)),
        "Weights": download.url
        if download
        else "The head is in the package, and the backbone is downloaded",
        "SHA-256": (download.sha256 or "not known") if download else "",
    }


def _paragraph(entry: ModelEntry, rows: dict[str, str]) -> str:
    lines = [_hanging(f"{entry.name}: ", entry.description, 2)]
    for heading, text in rows.items():
        if text:
            lines.append(_hanging(f"  {heading:{HEADING_WIDTH}}", text, 2 + HEADING_WIDTH))
    return "\n".join(lines)


def _hanging(start: str, text: str, indent: int) -> str:
    return textwrap.fill(
        text,
        WIDTH,
        initial_indent=start,
        subsequent_indent=" " * indent,
        break_long_words=False,
        break_on_hyphens=False,
    )
