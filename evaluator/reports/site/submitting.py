"""The command and files with which a submitter rebuilds one of the leaderboard's benchmarks."""

import shlex
from typing import NamedTuple

from manifests.manifest import Description, Settings
from manifests.sources.datasets import is_builtin


class Build(NamedTuple):
    """The shell command that rebuilds a benchmark, with the input files that the command reads."""

    command: str
    files: dict[str, str]  # the contents of the files that the command reads, by file name
    lacks_ids: bool  # whether the command also needs an id list that the site does not publish


def build_of(description: Description, slug: str, *, names_images: bool) -> Build | None:
    """Return the command that rebuilds a benchmark with the same id, or None if none can.

    Some benchmarks' pixels cannot be reproduced on another machine. The list of image ids is
    included in the files only if the site may publish the images' names.
    """
    settings = description.settings
    if settings is None or not description.reproducible:
        return None
    dataset = description.dataset
    files = {}
    words = ["benchmark-builder", "build", dataset.name, "--source", "DOWNLOAD", "--out", slug]
    if not is_builtin(dataset):
        words[2] = f"{slug}.toml"
        files[words[2]] = dataset.to_toml()
    is_custom = description.split != "standard"
    lacks_ids = is_custom and not (names_images or is_builtin(dataset))
    if is_custom:
        words += ["--ids", f"{slug}-ids.txt"]
        if not lacks_ids:
            files[words[-1]] = "".join(f"{image_id}\n" for image_id in description.ids)
    for key in ("seed", "encoding", "jpeg_quality", "max_side"):
        if (value := getattr(settings, key)) not in (None, getattr(Settings(), key)):
            words += [f"--{key.replace('_', '-')}", str(value)]
    return Build(shlex.join([*words, "--container", "on-demand"]), files, lacks_ids)
