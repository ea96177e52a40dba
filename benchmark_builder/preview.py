"""Draw a contact sheet that shows the corruptions applied to one image."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from benchmark_builder.corrupting import corrupt
from manifests.conditions import EXTRAS, Condition, listed_names, select_conditions
from manifests.corruptions.user_functions import parse_extras
from manifests.imaging.sheets import check_sheet_name, draw_sheet, save_sheet
from manifests.imaging.viewing import read_photograph
from manifests.support.parallel import in_blocks
from manifests.support.user_code import is_function_reference

TILE_SIDE = 320


def write_preview(
    image: Path,
    *,
    out: Path,
    corruptions: Iterable[str] | None = None,
    severities: Iterable[int] | None = None,
    seed: int = 0,
    engine: str = "fast",
) -> None:
    """Save a contact sheet of one image under the chosen corruptions and severities.

    Each corruption gets a row that starts with the clean image. If only one severity is chosen, the
    corrupted images are instead arranged four to a row.
    """
    check_sheet_name(out)
    clean = np.array(read_photograph(image))
    listed = None if corruptions is None else listed_names(corruptions)
    functions = parse_extras(filter(is_function_reference, listed or ()))
    names = listed and [name for name in listed if not is_function_reference(name)] + list(
        functions
    )
    conditions = select_conditions(names, severities, [*EXTRAS, *functions] if names else ())[1:]

    def corrupted(condition: Condition) -> np.ndarray:
        if function := functions.get(condition.corruption):
            return function.corrupt(clean, condition.severity, seed, image.stem)
        return corrupt(clean, *condition, seed=seed, image_id=image.stem, engine=engine)

    tiles = [(condition.name, corrupted(condition)) for condition in conditions]
    levels = len({condition.severity for condition in conditions})
    if levels > 1:
        rows = [[("clean", clean), *row] for row in in_blocks(tiles, levels)]
    else:
        rows = [list(row) for row in in_blocks(tiles or [("clean", clean)], 4)]
    save_sheet(draw_sheet(rows, side=TILE_SIDE), out)
