"""Pascal-Person-Part's labels, from the raw PASCAL-Part annotations of all 20 kinds of object."""

import io
from typing import Any

import numpy as np

from manifests.support.errors import FileFault

MAT_SIGNATURE = b"MATLAB"
PARTS_BY_CLASS = {
    1: "head leye reye lear rear lebrow rebrow nose mouth hair neck",
    2: "torso",
    3: "luarm ruarm",
    4: "llarm rlarm lhand rhand",
    5: "luleg ruleg",
    6: "llleg rlleg lfoot rfoot",
}
CLASS_OF_PART = {part: index for index, parts in PARTS_BY_CLASS.items() for part in parts.split()}


def paint_person_parts(data: bytes, name: object) -> np.ndarray:
    """Objects and their parts are painted in file order. Any other object's parts paint 0."""
    from scipy.io import loadmat

    try:
        objects = _listed(loadmat(io.BytesIO(data), simplify_cells=True)["anno"]["objects"])
        label = np.zeros(objects[0]["mask"].shape, np.uint8)
        for found in objects:
            for part in _listed(found["parts"]):
                is_person = found["class"] == "person"
                label[part["mask"] > 0] = CLASS_OF_PART[part["part_name"]] if is_person else 0
    except Exception as error:  # SciPy's readers fail in many ways
        raise FileFault(
            "not a whole PASCAL-Part annotation; save other labels as PNG", name
        ) from error
    return label


def _listed(cells: Any) -> list[Any]:
    """SciPy gives a list of one as its member."""
    return [cells] if isinstance(cells, dict) else list(cells)
