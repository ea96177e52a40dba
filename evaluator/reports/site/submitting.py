"""What a submitter needs to build a board's benchmark."""

import shlex
from typing import NamedTuple

from manifests.manifest import Description, Settings
from manifests.sources.datasets import builtin_datasets, load_dataset

WHAT_DECIDES_LABELS = {"classes", "left_right", "label_map", "background"}


class Build(NamedTuple):
    command: str
    files: dict[str, str]  # the text of those that it reads, by name


def build_of(description: Description, slug: str) -> Build | None:
    """The command that gives this id. None if the pixels cannot be made again elsewhere."""
    settings = description.settings
    if settings is None or not description.reproducible:
        return None
    dataset = description.dataset
    files = {}
    words = ["benchmark-builder", "build", dataset.name, "--source", "DOWNLOAD", "--out", slug]
    if not _is_builtin(description):
        words[2] = f"{slug}.toml"
        files[words[2]] = dataset.to_toml()
    if description.split != "standard":
        words += ["--ids", f"{slug}-ids.txt"]
        files[words[-1]] = "".join(f"{image_id}\n" for image_id in description.ids)
    for key in ("seed", "encoding", "jpeg_quality", "max_side"):
        if (value := getattr(settings, key)) not in (None, getattr(Settings(), key)):
            words += [f"--{key.replace('_', '-')}", str(value)]
    return Build(shlex.join([*words, "--container", "on-demand"]), files)


def _is_builtin(description: Description) -> bool:
    dataset = description.dataset
    if dataset.name not in builtin_datasets():
        return False
    ours = load_dataset(dataset.name)
    return all(getattr(ours, key) == getattr(dataset, key) for key in WHAT_DECIDES_LABELS)
