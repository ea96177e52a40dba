"""Read labels from MATLAB files: CCP's class maps, and PASCAL-Part's part annotations.

PASCAL-Part annotates 20 kinds of object, of which only the person's parts are kept.
"""

import io
from typing import Any

import numpy as np

from manifests.imaging.images import MAX_SIDE, TOO_LARGE
from manifests.support.errors import FileError

MAT_SIGNATURE = b"MATLAB"
CCP_VARIABLE = "groundtruth"
PARTS_BY_CLASS = {
    1: "head leye reye lear rear lebrow rebrow nose mouth hair neck",
    2: "torso",
    3: "luarm ruarm",
    4: "llarm rlarm lhand rhand",
    5: "luleg ruleg",
    6: "llleg rlleg lfoot rfoot",
}
CLASS_OF_PART = {part: index for index, parts in PARTS_BY_CLASS.items() for part in parts.split()}


def read_matlab_label(data: bytes, name: object) -> np.ndarray:
    """Decode a CCP or PASCAL-Part `.mat` file into label values, as uint8 (height, width)."""
    from scipy.io import loadmat, whosmat

    try:
        shapes = {variable: shape for variable, shape, _ in whosmat(io.BytesIO(data))}
        if CCP_VARIABLE not in shapes:
            return _person_parts(loadmat(io.BytesIO(data), simplify_cells=True)["anno"])
        height, width = shapes[CCP_VARIABLE]
        if max(height, width) <= MAX_SIDE:
            return loadmat(io.BytesIO(data))[CCP_VARIABLE].astype(np.uint8, "C", casting="safe")
    except Exception as error:  # SciPy's readers fail in many ways
        raise FileError(
            "not a complete CCP or PASCAL-Part annotation; save other labels as PNG", name
        ) from error
    raise FileError(TOO_LARGE, name)


def _person_parts(annotation: dict[str, Any]) -> np.ndarray:
    """Merge a PASCAL-Part annotation into a label with six body parts and the background.

    Objects and their parts are painted in file order. Parts of objects other than people are
    painted as 0.
    """
    objects = _listed(annotation["objects"])
    label = np.zeros(objects[0]["mask"].shape, np.uint8)
    for found in objects:
        for part in _listed(found["parts"]):
            is_person = found["class"] == "person"
            label[part["mask"] > 0] = CLASS_OF_PART[part["part_name"]] if is_person else 0
    return label


def _listed(cells: Any) -> list[Any]:
    """Return MATLAB cells as a list. SciPy returns a single cell without a list around it."""
    return [cells] if isinstance(cells, dict) else list(cells)
