"""Reading scores that a user has copied from papers into a CSV file, to show in a report."""

import csv
import io
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from evaluator.choices import METRICS
from manifests.conditions import CORRUPTIONS
from manifests.support.errors import InputError, check_choice
from manifests.support.records import Name, Record, read_text, validated

PAPER = Path(__file__).with_name("paper.csv")
METADATA = ("name", "dataset", "metric", "basis", "source")
SCORES = ("clean", "corrupted", *CORRUPTIONS)

# A comma within a cell must be a decimal comma, because no score reaches a thousand.
Percent = Annotated[
    float, Field(ge=0, le=100), BeforeValidator(lambda text: text.rstrip("% ").replace(",", "."))
]


class Published(Record):
    """One model's scores as published in a paper, which a report shows as an unranked row.

    Attributes:
        basis: Whether the paper states the scores, or they were derived from other numbers in it.
        source: Where the scores were published.
        scores: The scores in per cent, keyed by `clean`, `corrupted` or a corruption's name.
    """

    name: Name
    dataset: Name
    metric: str = "miou"
    basis: Literal["stated", "derived"] = "stated"
    source: str = ""
    scores: dict[str, Percent]

    @model_validator(mode="after")
    def _check(self) -> Self:
        check_choice("metric", self.metric, METRICS)
        if max(self.scores.values(), default=0) <= 1:
            raise ValueError("give at least one score, in per cent: 45.03, not 0.4503")
        return self


def read_published(path: str | Path) -> list[Published]:
    """Read published scores from a CSV file.

    The path `paper` selects a bundled file, with the few scores that the benchmark's paper gives in
    its text.
    """
    file = PAPER if str(path) == "paper" else Path(path)
    text = read_text(file)
    # No column name contains a delimiter, so the most frequent one in the header is the right one.
    delimiter = max(",;\t", key=text.lstrip().partition("\n")[0].count)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        lines = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except csv.Error as error:
        raise InputError(f"{file}, line {reader.line_num} is not valid CSV: {error}.") from error
    lines = [(number, cells) for number, cells in lines if any(cells)]
    header = [cell.lower().replace(" ", "_") for cell in lines[0][1]] if lines else []
    if len(header) < 2:
        raise InputError(
            f"{file} must begin with column names, separated by commas: name,dataset,…"
        )
    for column in filter(None, header):
        check_choice(f"column in {file}", column, [*METADATA, *SCORES])
        if header.count(column) > 1:
            raise InputError(f"{file} has the column {column} twice.")

    rows = []
    for number, cells in lines[1:]:
        origin = f"{file}, line {number}"
        values = {key: cell for key, cell in zip(header, cells, strict=False) if cell.strip("-–")}
        if any(cells[len(header) :]) or "" in values:
            raise InputError(f"{origin} has more cells than columns. Write decimals with a point.")
        metadata: dict[str, object] = {
            key: text.lower() if key in ("dataset", "metric", "basis") else text
            for key, text in values.items()
            if key in METADATA
        }
        metadata["scores"] = {key: text for key, text in values.items() if key in SCORES}
        rows.append(validated(Published, metadata, origin))
    return rows
