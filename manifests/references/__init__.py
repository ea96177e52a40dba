"""The reference digests that a complete standard benchmark has when built with default settings.

This folder has one JSON file for each dataset that has a reference.
"""

import functools
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from manifests.conditions import CONDITIONS_BY_NAME
from manifests.manifest import LABELS, Description, Manifest, Settings, differing_parts
from manifests.support.errors import InputError, first_few

IS_REFERENCE = "the reference benchmark"


@functools.cache
def _references() -> dict[str, Any]:
    files = Path(__file__).parent.glob("*.json")
    return {path.stem: json.loads(path.read_text()) for path in files}


def compare_with_reference(description: Description, digests: Mapping[str, str]) -> str | None:
    """Return a phrase that says whether a benchmark matches the reference build of its dataset.

    An example is `differs from the reference in its labels`. Returns None if the dataset has no
    reference.
    """
    reference = _references().get(description.dataset.name)
    if reference is None:
        return None
    if description.settings is None:
        return "differs from the reference: it was built elsewhere"
    if parts := differing_parts(description.id, reference["id"]):
        is_subset = description.split == "custom" and "settings" not in parts
        cause = ", as any custom split does" if is_subset else ""
        return f"differs from the reference in its {parts}{cause}"
    if other := [
        n for n, digest in digests.items() if reference["digests"].get(n, digest) != digest
    ]:
        return f"differs from the reference in the pixels of {first_few(other)}"
    return IS_REFERENCE


def as_reference(manifest: Manifest) -> str:
    """Return a benchmark's id and digests as JSON, to be saved as its dataset's reference file.

    Raises `InputError` unless the benchmark has the standard split, the default settings, and a
    digest for the labels and for all 81 conditions.
    """
    description = manifest.description
    names = [LABELS, *CONDITIONS_BY_NAME]
    is_standard = description.split == "standard" and description.settings == Settings()
    if not is_standard or set(names) - set(manifest.digests):
        raise InputError(
            "This benchmark cannot serve as a reference. Build the whole standard split with the "
            "default options, so that every condition is stored."
        )
    digests = {name: manifest.digests[name] for name in names}
    return json.dumps({"id": description.id, "digests": digests}, indent=1)
