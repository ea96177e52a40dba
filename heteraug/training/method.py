"""A hash that the seeds of one method share, and that `report --seeds` goes by."""

import json
from pathlib import Path

from heteraug.recipe import Recipe
from heteraug.recipes import flattened, without_folders
from heteraug.training.hooks import IN_MEMORY
from heteraug.training.run_folder import MAY_CHANGE, SAMPLE_KEY
from manifests.support.formats import RawRecord
from manifests.support.hashes import file_sha256, sha256

NOT_OF_THE_METHOD = {"seed", "name", "description", *MAY_CHANGE}


def method_hash(
    recipe: Recipe, data_digest: str, code: dict[str, str], parent_method: str | None
) -> str | None:
    """None with a function in memory, which no hash covers. `code` is by the files' paths."""
    if IN_MEMORY in code.values():
        return None
    network = recipe.network
    files = dict(code)
    if Path(network.pretrained).is_file():
        files[network.pretrained] = file_sha256(Path(network.pretrained))
    if parent_method:  # each seed may tune another seed of one method
        files[network.init] = parent_method
    parts = [_method_of(recipe), data_digest, list(files.values())]
    return sha256(json.dumps(parts, sort_keys=True).encode())


def _method_of(recipe: Recipe) -> RawRecord:
    """What the seeds of one method share. Defaults are left out, since later keys will add some."""
    stated = recipe.model_dump(mode="json", exclude_defaults=True, exclude=NOT_OF_THE_METHOD)
    return {
        key: without_folders(key, value)
        for key, value in flattened(stated)
        if not key.endswith(("format_version", "network.init", SAMPLE_KEY))
    }
