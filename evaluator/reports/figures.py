"""Severity curves, heat maps and the loss by class."""

import io
import re
import textwrap
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.text import Text

from evaluator.reports.comparison import Comparison, Entry
from evaluator.reports.tables import class_scores, long_title
from manifests.conditions import CORRUPTIONS, SEVERITIES
from manifests.support.atomic import write_atomically

MARKERS = "osD^vPX"
DOTS_PER_INCH = 130


def slugs(names: Sequence[str]) -> list[str]:
    """A different, plain file name for each of the names."""
    found: list[str] = []
    for name in names:
        plain = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode().lower()
        stem = "-".join(re.findall(r"[a-z0-9]+", plain))[:60] or "model"
        numbered = (f"{stem}-{n}" if n > 1 else stem for n in range(1, len(names) + 1))
        found.append(next(slug for slug in numbered if slug not in found))
    return found


def _figure(comparison: Comparison, entries: Sequence[Entry], title: str, *inches: float) -> Figure:
    figure = Figure(figsize=(inches[0], inches[1]), layout="constrained")
    source = f"{next(comparison.benchmark_notes())} {comparison.settings_note(entries)}"
    figure.suptitle(textwrap.fill(f"{comparison.title}: {title}", int(inches[0] * 10)))
    figure.supxlabel(textwrap.fill(source, int(inches[0] * 16)), fontsize=7, color="0.35")
    return figure


def _legend(figure: Figure, handles: list[Any], entries: Sequence[Entry]) -> None:
    # Labels are set afterwards, since matplotlib drops one that begins with an underscore.
    legend = figure.legend(handles, [" "] * len(handles), loc="outside right center", frameon=False)
    for text, entry in zip(legend.get_texts(), entries, strict=True):
        text.set_text(textwrap.fill(entry.label, 24))


def severity_curves(comparison: Comparison, entries: Sequence[Entry]) -> Figure:
    """The paper's Figure 4: a row for each group. Severity 0 is the clean set."""
    figure = _figure(comparison, entries, f"{comparison.metric_title} by severity", 11, 8.5)
    grid = figure.subplots(4, 4, sharex=True, sharey=True)
    for index, axes in enumerate(grid.flat):
        handles = [
            axes.plot(
                [e.scores.clean, *e.scores.cells[index]], marker=MARKERS[n % len(MARKERS)], ms=4
            )[0]
            for n, e in enumerate(entries)
        ]
        axes.set_title(long_title(CORRUPTIONS[index]), fontsize=10)
        axes.set_xticks([0, *SEVERITIES], ["clean", *map(str, SEVERITIES)])
        axes.set_ylabel(comparison.metric_title)
        axes.grid(alpha=0.3)
        axes.label_outer()
    grid[0, 0].set_ylim(bottom=0)
    _legend(figure, handles, entries)
    return figure


def heat_map(comparison: Comparison, entry: Entry) -> Figure:
    """Every model of a comparison has the same colour scale."""
    figure = _figure(comparison, [entry], f"{comparison.metric_title} of {entry.label}", 6, 6.5)
    axes, cells = figure.subplots(), entry.scores.cells
    top = max(np.nan_to_num(other.scores.values, nan=1).max() for other in comparison.entries)
    image = axes.imshow(cells, cmap="viridis", vmin=0, vmax=top, aspect="auto")
    for (row, column), value in np.ndenumerate(cells):
        text = "–" if np.isnan(value) else f"{value:.1f}"
        colour = "white" if value < 0.6 * top else "black"
        axes.text(column, row, text, ha="center", va="center", color=colour, fontsize=9)
    axes.set_xticks(range(len(SEVERITIES)), map(str, SEVERITIES))
    axes.set_yticks(range(len(CORRUPTIONS)), map(long_title, CORRUPTIONS))
    axes.set_xlabel("Severity")
    figure.colorbar(image, label=comparison.metric_title)
    return figure


def class_loss(comparison: Comparison, entries: Sequence[Entry]) -> Figure:
    names = comparison.description.dataset.classes
    height = 1.8 + len(names) * (0.16 + 0.1 * len(entries))
    figure = _figure(comparison, entries, "IoU lost to corruption, by class", 8, min(height, 40))
    axes, thickness, handles = figure.subplots(), 0.8 / len(entries), []
    for index, entry in enumerate(entries):
        clean, corrupted = class_scores(entry)
        places = np.arange(len(names)) - 0.4 + (index + 0.5) * thickness
        handles.append(axes.barh(places, clean - corrupted, thickness))
    axes.set_yticks(range(len(names)), names)
    axes.invert_yaxis()
    axes.set_xlabel("Clean IoU − mean IoU of the 80 conditions")
    axes.grid(axis="x", alpha=0.3)
    _legend(figure, handles, entries)
    return figure


def save_figure(figure: Figure, path: Path) -> None:
    for text in figure.findobj(Text):
        text.set_parse_math(False)  # a $ in a name is not mathematics
    kind, buffer = path.suffix.removeprefix("."), io.BytesIO()
    metadata = {"CreationDate": None} if kind == "pdf" else None
    figure.savefig(buffer, format=kind, dpi=DOTS_PER_INCH, metadata=metadata)
    write_atomically(path, buffer.getvalue(), durable=False)


def write_figures(comparisons: Sequence[Comparison], folder: Path) -> None:
    """With several benchmarks, each gets a subfolder."""
    homes = slugs([f"{c.title} {c.description.id}" for c in comparisons])
    for comparison, home in zip(comparisons, homes, strict=True):
        entries = comparison.entries
        figures = {"severity-curves": severity_curves(comparison, entries)}
        if complete := [entry for entry in entries if entry.result.complete]:
            figures["class-loss"] = class_loss(comparison, complete)
        for entry, slug in zip(entries, slugs([entry.label for entry in entries]), strict=True):
            figures[f"heat-map-{slug}"] = heat_map(comparison, entry)
        for name, figure in figures.items():
            for suffix in (".png", ".pdf"):
                save_figure(figure, folder / (home if len(homes) > 1 else "") / (name + suffix))
