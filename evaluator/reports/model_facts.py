"""Each model's size, speed and test settings, formatted for the HTML report and the leaderboard."""

from collections.abc import Sequence

from evaluator.reports.entry import Entry
from evaluator.reports.grid import Cell, ColumnHeading, Grid
from evaluator.reports.numbers import MISSING
from evaluator.results.provenance import Provenance

TIME_NOTE = (
    "The network's time is for one image, with any adaptation but no reading, flipping or scoring. "
    "Compare only times from the same machine, and expect a busy one to add 20% or more."
)


def size_and_speed(provenance: Provenance) -> dict[str, str]:
    """Return a network's parameter count, time per image and timing device, as strings by heading.

    A value that the run did not record is an empty string.
    """
    run = provenance.run
    count = run and run.parameters
    time = run and run.network_time
    parameters = ""
    if count:
        parameters = f"{count / 1e6:,.1f} million" if count >= 100_000 else f"{count:,}"
    threads = f", {time.threads} thread{'s' * (time.threads > 1)}" if time and time.threads else ""
    return {
        "Parameters": parameters,
        "Network time": f"{float(f'{time.milliseconds:.2g}'):,g} ms" if time else "",
        "Timed on": f"{time.device}{threads}" if time else "",
    }


def model_facts(entries: Sequence[Entry]) -> Grid:
    """Return a table of each model's size, speed, input and test settings.

    A column that is unknown for every model is left out.
    """
    facts = [
        size_and_speed(own) | {"Input": own.input or "", "Test settings": own.test_settings}
        for own in (entry.provenance for entry in entries)
    ]
    names = [name for name in facts[0] if any(own[name] for own in facts)]
    return Grid(
        "Model",
        [ColumnHeading(name, is_text=name not in ("Parameters", "Network time")) for name in names],
        [entry.label for entry in entries],
        [[Cell(own[name] or MISSING) for name in names] for own in facts],
    )
