"""The hash that identifies a training method, by which `report --seeds` groups repeated runs."""

import json
from pathlib import Path

from heteraug.recipe import Recipe
from heteraug.recipes import flattened, without_folders
from heteraug.training.hooks import IN_MEMORY
from heteraug.training.run_folder import MAY_CHANGE, SAMPLE_KEY
from manifests.support.formats import RawRecord
from manifests.support.hashes import file_sha256, sha256

UNHASHED_KEYS = {"seed", "name", "description", *MAY_CHANGE}


def method_hash(
    recipe: Recipe, data_digest: str, code: dict[str, str], parent_method: str | None
) -> str | None:
    """Return a hash of a training's recipe, data and code that is the same for every seed.

    `code` maps the path of each user-supplied file to its hash. The result is None if the training
    uses an in-memory function or module, because those cannot be hashed.
    """
    if IN_MEMORY in code.values():
        return None
    network = recipe.network
    files = dict(code)
    if Path(network.pretrained).is_file():
        files[network.pretrained] = file_sha256(Path(network.pretrained))
    if parent_method:
        # Runs that fine-tune different seeds of one parent method count as the same method.
        files[network.init] = parent_method
    parts = [_method_of(recipe), data_digest, list(files.values())]
    return sha256(json.dumps(parts, sort_keys=True).encode())


def _method_of(recipe: Recipe) -> RawRecord:
    """Return the recipe's values that identify the method, by dotted key.

    Default values are left out, so that adding a key to the schema does not change existing hashes.
    """
    stated = recipe.model_dump(mode="json", exclude_defaults=True, exclude=UNHASHED_KEYS)
    return {
        key: without_folders(key, value)
        for key, value in flattened(stated)
        if not key.endswith(("format_version", "network.init", SAMPLE_KEY))
    }
