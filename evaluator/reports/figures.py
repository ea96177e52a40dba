"""The matplotlib figures: severity curves, heat maps, IoU lost by class, and reliability."""

import io
import math
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.text import Text

from evaluator.measures.confidence import Confidence
from evaluator.reports import reliability
from evaluator.reports.comparison import Comparison
from evaluator.reports.entry import Entry
from evaluator.reports.notes import (
    benchmark_notes,
    condition_warning,
    doubt_notes,
    interval_warning,
    sample_notes,
    settings_note,
)
from evaluator.reports.numbers import ESTIMATED, margin_text
from evaluator.reports.scope import Scope, mean_of
from evaluator.reports.titles import long_title
from manifests.conditions import CORRUPTIONS, SEVERITIES, at_severities
from manifests.support.atomic import write_atomically
from manifests.support.slugs import slugs

MARKERS = "osD^vPX"
DOTS_PER_INCH = 130
PANELS_IN_A_ROW = 4
TRUETYPE = 42  # the PDF font type; publishers reject matplotlib's default, Type 3


def _figure(
    comparison: Comparison,
    entries: Sequence[Entry],
    title: str,
    inches: tuple[float, float],
    plain: bool,
    notes_of_own: Sequence[str] = (),
) -> Figure:
    figure = Figure(figsize=inches, layout="constrained")
    if not plain:
        notes = [next(benchmark_notes(comparison)), settings_note(entries)]
        notes += [*sample_notes(entries), *notes_of_own, *doubt_notes(entries)]
        figure.suptitle(textwrap.fill(f"{comparison.title}: {title}", int(inches[0] * 10)))
        figure.supxlabel(
            textwrap.fill(" ".join(notes), int(inches[0] * 16)), fontsize=7, color="0.35"
        )
    return figure


def _name(entry: Entry) -> str:
    marks = [f"estimate, K={entry.sample}"] * bool(entry.sample)
    if entry.foreground_share is not None:
        marks.append(f"foreground {entry.foreground_share:.0f}%")
    marks += ["doubtful"] * bool(entry.doubts)
    return f"{entry.label} ({', '.join(marks)})" if marks else entry.label


def _legend(figure: Figure, handles: list[Any], entries: Sequence[Entry]) -> None:
    # Labels are set afterwards, since matplotlib drops one that begins with an underscore.
    legend = figure.legend(handles, [" "] * len(handles), loc="outside right center", frameon=False)
    for text, entry in zip(legend.get_texts(), entries, strict=True):
        text.set_text(textwrap.fill(_name(entry), 24))


def _titles(corruptions: Sequence[str]) -> dict[str, str]:
    return {n: long_title(n) + ("" if n in CORRUPTIONS else " (extra)") for n in corruptions}


def severity_curves(comparison: Comparison, *, plain: bool = False) -> Figure:
    """Plot score against severity, with a panel for each corruption, as in the paper's Figure 4.

    Severity 0 is the clean images.
    """
    entries = comparison.entries
    titles = _titles(comparison.corruptions)
    metric = comparison.metric.title
    columns = min(len(titles), PANELS_IN_A_ROW)
    rows = math.ceil(len(titles) / columns)
    inches = 3 + 2 * max(columns, 2), 0.5 + 2 * max(rows, 1.5)
    estimates = (entry.estimate(mean_of([c])) for entry in entries for c in entry.conditions)
    notes = ["Bands are the estimates' 95% intervals."] * any(map(margin_text, estimates))
    notes += [*interval_warning(comparison), *condition_warning(comparison)] if notes else []
    figure = _figure(comparison, entries, f"{metric} by severity", inches, plain, notes)
    grid = figure.subplots(rows, columns, sharex=True, sharey=True, squeeze=False)
    for axes in grid.flat[len(titles) :]:
        axes.remove()
    for place, (axes, name) in enumerate(zip(grid.flat, titles, strict=False)):
        handles = []
        for index, entry in enumerate(entries):
            scores = np.array([entry.scores.clean, *entry.scores.by_severity(name)])
            (known,) = np.nonzero(~np.isnan(scores))
            handles += axes.plot(known, scores[known], marker=MARKERS[index % len(MARKERS)], ms=4)
            _draw_band(axes, handles[-1], entry, name)
        axes.set_title(titles[name], fontsize=10)
        axes.set_xticks([0, *SEVERITIES], ["clean", *map(str, SEVERITIES)])
        axes.tick_params(labelbottom=place >= len(titles) - columns)
        axes.set_ylabel("" if place % columns else metric)
        axes.grid(alpha=0.3)
    _legend(figure, handles, entries)
    return figure


def _draw_band(axes: Any, line: Any, entry: Entry, corruption: str) -> None:
    estimated = [c for c in at_severities([corruption]) if c.name in entry.sampled]
    if estimated:
        _, lows, highs = zip(*(entry.estimate(mean_of([c])) for c in estimated), strict=True)
        severities = [condition.severity for condition in estimated]
        axes.fill_between(severities, lows, highs, color=line.get_color(), alpha=0.15, linewidth=0)
        line.set_linestyle("--")


def heat_map(comparison: Comparison, entry: Entry, *, plain: bool = False) -> Figure:
    """Plot one model's scores as a heat map of corruption by severity.

    All models in the comparison share one colour scale.
    """
    titles = _titles(entry.corruptions)
    severities = entry.severities
    metric = comparison.metric.title
    inches = 6, 1.7 + 0.3 * max(len(titles), 4)
    figure = _figure(comparison, [entry], f"{metric} of {_name(entry)}", inches, plain)
    conditions = [at_severities([name], severities) for name in titles]
    cells = np.array([entry.scores.of(row) for row in conditions])
    known = np.concatenate([cells.ravel(), *(other.scores.values for other in comparison.entries)])
    low, high = np.nanmin(known), np.nanmax(known)
    axes = figure.subplots()
    image = axes.imshow(cells, cmap="viridis", vmin=low, vmax=high, aspect="auto")
    for (row, column), value in np.ndenumerate(cells):
        mark = ESTIMATED * (conditions[row][column].name in entry.sampled)
        text = "–" if np.isnan(value) else f"{mark}{value:.1f}"
        colour = "white" if value < low + 0.6 * (high - low) else "black"
        axes.text(column, row, text, ha="center", va="center", color=colour, fontsize=9)
    axes.set_xticks(range(len(severities)), map(str, severities))
    axes.set_yticks(range(len(titles)), titles.values())
    axes.set_xlabel("Severity")
    figure.colorbar(image, label=metric + (", doubtful" if plain and entry.doubts else ""))
    return figure


def class_loss(comparison: Comparison, scope: Scope, *, plain: bool = False) -> Figure:
    """Plot a bar chart of the IoU that each model loses to corruption, for each class."""
    entries = [entry for entry in comparison.entries if entry.has(scope)]
    names = comparison.description.dataset.classes
    height = min(1.8 + len(names) * (0.16 + 0.1 * len(entries)), 40)
    figure = _figure(comparison, entries, "IoU lost to corruption, by class", (8, height), plain)
    axes = figure.subplots()
    thickness = 0.8 / len(entries)
    handles = []
    for index, entry in enumerate(entries):
        ious = entry.class_scores
        places = np.arange(len(names)) - 0.4 + (index + 0.5) * thickness
        handles.append(axes.barh(places, ious.clean - scope.mean(ious), thickness))
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.5, -0.5)
    clean = "100 − mean stability" if comparison.metric.is_stability else "Clean IoU − mean IoU"
    axes.set_xlabel(f"{clean} of the {scope.count_text}")
    axes.grid(axis="x", alpha=0.3)
    _legend(figure, handles, entries)
    return figure


def reliability_diagram(comparison: Comparison, *, plain: bool = False) -> Figure | None:
    """Plot accuracy against confidence, or return None if no result has the confidence measure.

    There are panels for clean and for corrupted images, each on all pixels and on the foreground.
    """
    every = {entry: reliability.curves_of(entry, comparison) for entry in comparison.entries}
    curves = {entry: found for entry, found in every.items() if found}
    if not curves:
        return None
    entries = list(curves)
    pixels = list(curves[entries[0]])
    images = sorted({name for found in curves.values() for name in found[pixels[0]]})
    inches = 3 + 3 * len(images), 1 + 3 * len(pixels)
    notes = [reliability.NOTE, *comparison.scope_of(Confidence()).notes("ECE")]
    figure = _figure(comparison, entries, "reliability", inches, plain, notes)
    grid = figure.subplots(len(pixels), len(images), sharex=True, sharey=True, squeeze=False)
    for (row, column), axes in np.ndenumerate(grid):
        axes.plot([0, 100], [0, 100], color="0.6", linewidth=1, linestyle=":")
        handles = []
        for index, found in enumerate(curves.values()):
            _, *points = found[pixels[row]].get(images[column], ([], [], []))
            handles += axes.plot(*points, marker=MARKERS[index % len(MARKERS)], ms=4)
        axes.set_title(f"{pixels[row]}, {images[column]}", fontsize=10)
        axes.set(xlabel="Confidence", ylabel="Accuracy", aspect="equal")
        axes.label_outer()
        axes.grid(alpha=0.3)
    _legend(figure, handles, entries)
    return figure


def save_figure(figure: Figure, path: Path) -> None:
    """Save a figure atomically, in the format that the path's suffix names."""
    for text in figure.findobj(Text):
        text.set_parse_math(False)  # a $ in a model's name must not start math mode
    kind = path.suffix.removeprefix(".")
    buffer = io.BytesIO()
    metadata = {"CreationDate": None} if kind == "pdf" else None
    with matplotlib.rc_context({"pdf.fonttype": TRUETYPE}):
        figure.savefig(buffer, format=kind, dpi=DOTS_PER_INCH, metadata=metadata)
    write_atomically(path, buffer.getvalue(), durable=False)


def _figures(comparison: Comparison, plain: bool) -> Iterator[tuple[str, Figure]]:
    """Yield the file stem and the figure for each figure that has data to show."""
    entries = comparison.entries
    if comparison.corruptions:
        yield "severity-curves", severity_curves(comparison, plain=plain)
    scopes = [scope for scope in comparison.scopes if comparison.has(scope)]
    for name, scope in zip(["class-loss", "class-loss-subset"], scopes, strict=False):
        groups = [g for g in comparison.by_classes() if any(e.has(scope) for e in g.entries)]
        for number, group in enumerate(groups, 1):
            yield name + f"-{number}" * (len(groups) > 1), class_loss(group, scope, plain=plain)
    if diagram := reliability_diagram(comparison, plain=plain):
        yield "reliability", diagram
    for entry, slug in zip(entries, slugs([entry.label for entry in entries]), strict=True):
        if entry.corruptions:
            yield f"heat-map-{slug}", heat_map(comparison, entry, plain=plain)


def write_figures(comparisons: Sequence[Comparison], folder: Path, *, plain: bool = False) -> None:
    """Save all figures to a folder as PNG and PDF. Several benchmarks each get a subfolder."""
    homes = slugs([f"{c.title} {c.description.id}" for c in comparisons])
    for comparison, home in zip(comparisons, homes, strict=True):
        for name, figure in _figures(comparison, plain):
            for suffix in (".png", ".pdf"):
                save_figure(figure, folder / (home if len(homes) > 1 else "") / (name + suffix))
