"""A sheet that shows the corruptions on one image."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from benchmark_builder.corrupting import corrupt
from manifests.conditions import EXTRAS, select_conditions
from manifests.imaging.sheets import check_sheet_name, write_sheet
from manifests.imaging.viewing import read_photograph
from manifests.support.parallel import in_blocks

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
    """A row for each corruption, beginning with the clean image; for one severity, four a row."""
    check_sheet_name(out)
    clean = np.array(read_photograph(image))
    conditions = select_conditions(corruptions, severities, EXTRAS if corruptions else ())[1:]
    tiles = [
        (c.name, corrupt(clean, *c, seed=seed, image_id=image.stem, engine=engine))
        for c in conditions
    ]
    levels = len({condition.severity for condition in conditions})
    if levels > 1:
        rows = [[("clean", clean), *row] for row in in_blocks(tiles, levels)]
    else:
        rows = [list(row) for row in in_blocks(tiles or [("clean", clean)], 4)]
    write_sheet(rows, out, side=TILE_SIDE)
