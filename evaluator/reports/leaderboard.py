"""A static site from a folder of results. It needs no server and no network."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from pathlib import Path
from typing import Any

from evaluator import diagnosis
from evaluator.reports import figures, markup, tables
from evaluator.reports.comparison import Comparison, Entry, compare
from evaluator.reports.json_report import as_json
from evaluator.reports.table import Column
from evaluator.results import number, results_in
from manifests.conditions import GROUPS
from manifests.support.atomic import write_atomically
from manifests.support.console import progress
from manifests.support.errors import InputError, warn

INDEX, MODELS = "index.html", "models"
SIGNATURE = '<meta name="generator" content="human-parsing-c leaderboard">'
NUMBER, INTERVAL = Column("", ""), Column("", "", is_interval=True)


@dataclass
class Standing:
    """One line of a board."""

    entry: Entry
    slug: str
    rank: int | None

    @property
    def cells(self) -> list[dict[str, Any]]:
        scores = self.entry.scores
        cells = [_cell(*self.entry.estimate(attrgetter(key))) for key in ("corrupted", "clean")]
        return cells + [_cell(value) for value in (scores.retention, *scores.by_group)]


def _cell(value: Any, interval: Any = None) -> dict[str, Any]:
    known = number(value)
    spread = INTERVAL.text(interval) if interval and known is not None else ""
    return {"value": known, "text": NUMBER.text(float(value)), "interval": spread}


def write_leaderboard(
    results: Path, *, out: Path, metric: str = "miou", title: str = "Human parsing under corruption"
) -> Path:
    """Write the site, and return its front page. Only `index.html` and `models/` are replaced."""
    _check_destination(results, out)
    paths = results_in(results, outside=out / MODELS)
    comparisons = compare(paths, metric=metric, absent_classes="zero")
    comparisons.sort(key=lambda c: (c.title, c.description.split != "standard", c.description.id))
    for message in dict.fromkeys(text for c in comparisons for text in c.warnings()):
        warn(message)

    entries = [(comparison, entry) for comparison in comparisons for entry in comparison.entries]
    names = figures.slugs([f"{comparison.title} {entry.label}" for comparison, entry in entries])
    slugs = {entry: name for (_, entry), name in zip(entries, names, strict=True)}
    boards = [(comparison, _sections(comparison, slugs)) for comparison in comparisons]
    # The front page comes first: it marks the folder as ours, should this run be cut short.
    page = markup.render_page("index.html", title=title, boards=boards, groups=GROUPS)
    write_atomically(out / INDEX, page)
    with progress("Drawing", len(entries)) as advance:
        for comparison, entry in entries:
            _write_model(comparison, entry, out / MODELS / slugs[entry], title)
            advance(1)
    for folder in (out / MODELS).iterdir():
        if folder.name not in names and (folder / "scores.json").is_file():
            shutil.rmtree(folder)
    return out / INDEX


def _check_destination(results: Path, out: Path) -> None:
    if results.resolve().is_relative_to((out / MODELS).resolve()):
        raise InputError(f"{out / MODELS} is rewritten each time. Keep the results elsewhere.")
    index = out / INDEX
    is_ours = index.is_file() and SIGNATURE.encode() in index.read_bytes()
    if not is_ours and (index.exists() or (out / MODELS).exists()):
        raise InputError(f"{out} holds another site's {INDEX} or {MODELS}/. Choose another --out.")


def _sections(comparison: Comparison, slugs: dict[Entry, str]) -> dict[str, list[Standing]]:
    entries = comparison.entries
    complete = [entry for entry in entries if entry.result.complete]
    sections = {
        "": _ranked([entry for entry in complete if not entry.ranks_apart], slugs),
        "Trained on the test corruptions, ranked apart": _ranked(
            [entry for entry in complete if entry.ranks_apart], slugs
        ),
        "Partial results, unranked": [
            Standing(entry, slugs[entry], None) for entry in entries if entry not in complete
        ],
    }
    return {heading: standings for heading, standings in sections.items() if standings}


def _ranked(entries: Sequence[Entry], slugs: dict[Entry, str]) -> list[Standing]:
    """Equal scores share a rank."""
    scores = {entry: number(entry.scores.corrupted) or 0.0 for entry in entries}
    return [
        Standing(entry, slugs[entry], 1 + sum(other > scores[entry] for other in scores.values()))
        for entry in sorted(entries, key=lambda entry: (-scores[entry], entry.label))
    ]


def _write_model(comparison: Comparison, entry: Entry, folder: Path, title: str) -> None:
    alone = replace(comparison, entries=[entry])
    write_atomically(folder / "scores.json", as_json([alone]))
    write_atomically(folder / "result.h5", entry.path.read_bytes())
    write_atomically(
        folder / "severities.csv", markup.as_csv([*tables.severities_table(alone, [])])
    )
    figures.save_figure(figures.heat_map(comparison, entry), folder / "heat-map.png")
    figures.save_figure(figures.severity_curves(comparison, [entry]), folder / "curves.png")
    clean, corrupted = tables.class_scores(entry)
    page = markup.render_page(
        "model.html",
        title=title,
        comparison=comparison,
        entry=entry,
        tables=[*tables.summary_table(alone, []), *tables.attacks_table(alone, [])],
        classes=[
            (name, [_cell(value) for value in (before, after, before - after)])
            for name, before, after in zip(entry.result.classes, clean, corrupted, strict=True)
        ],
        facts=_facts(entry),
        warnings=list(diagnosis.suspicions(entry.result)),
    )
    write_atomically(folder / INDEX, page)


def _facts(entry: Entry) -> dict[str, str]:
    provenance = entry.result.provenance
    declared, run = provenance.declared, provenance.run
    facts = {
        "Paper": declared.paper,
        "Code": declared.code,
        "Benchmark": entry.result.benchmark + ("" if provenance.verified else " (unverified)"),
        "Conditions": f"{len(entry.result.counts)} of 81",
        "Test settings": provenance.test_settings,
        "Extra data": declared.extra_data or "none declared",
        "Trained on the test corruptions": {True: "yes", False: "no", None: "not declared"}[
            declared.trained_on_test_corruptions
        ],
    }
    if run:
        speed = f", {run.images_per_second:.1f} images a second" if run.images_per_second else ""
        facts |= {
            "Architecture": run.architecture,
            "Checkpoint SHA-256": run.checkpoint_sha256 or "",
            "Preprocessing": ", ".join(f"{k} {v}" for k, v in (run.preprocessing or {}).items()),
            "Device": (run.device or "unknown") + speed,
        }
    facts["Scored by"] = f"human-parsing-c {provenance.version}"
    return {heading: text for heading, text in facts.items() if text}
