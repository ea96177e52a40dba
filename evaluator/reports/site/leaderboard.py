"""Writing the leaderboard's static site from a folder of results."""

import os
import shutil
from pathlib import Path

from evaluator.metrics.jackknife import Estimate
from evaluator.metrics.segmentation import Metric
from evaluator.reports import markup, reliability, tables
from evaluator.reports.definitions import metric_definitions
from evaluator.reports.entry import Entry
from evaluator.reports.footnotes import footnoted
from evaluator.reports.grouping import compare
from evaluator.reports.json_report import as_json
from evaluator.reports.model_facts import size_and_speed
from evaluator.reports.notes import (
    benchmark_notes,
    condition_warning,
    extras_notes,
    interval_warning,
    sample_notes,
    warnings_of,
)
from evaluator.reports.ranking import Standing
from evaluator.reports.rendering import render_page
from evaluator.reports.scope import CLEAN_SCORE, mean_of
from evaluator.reports.site import introduction
from evaluator.reports.site.boards import HEADINGS, Board, lead_of
from evaluator.reports.site.settings import Site, read_site
from evaluator.reports.site.submitting import build_of
from evaluator.reports.table import Style
from evaluator.reports.titles import long_title, short_title
from evaluator.results.storage import results_in
from manifests.conditions import CORRUPTIONS, GROUPS, at_severities
from manifests.sources.datasets import is_builtin
from manifests.support.atomic import is_temporary, temporary_name
from manifests.support.console import progress
from manifests.support.errors import InputError, warn
from manifests.support.locks import exclusive
from manifests.support.slugs import slugs

INDEX = "index.html"
MODELS = "models"
SIGNATURE = '<meta name="generator" content="human-parsing-c leaderboard">'
# Result files are copied into the site only up to this total, which is half of GitHub Pages' limit.
MOST_COPIED_BYTES = 500_000_000
MODEL_TABLES = ("extras", "sizes", "boundaries", "confidence", "attacks")
HELPERS = {
    "Estimate": Estimate,
    "headings": HEADINGS,
    "benchmark_notes": benchmark_notes,
    "extras_notes": extras_notes,
    "lead_of": lead_of,
    "introduction": introduction,
    "metric_definitions": metric_definitions,
    "mean_of": mean_of,
    "build_of": build_of,
    "clean": CLEAN_SCORE,
    "at_severities": at_severities,
    "groups": GROUPS,
    "corruptions": CORRUPTIONS,
    "long_title": long_title,
    "short_title": short_title,
}


def write_leaderboard(
    results: Path,
    *,
    out: Path,
    metric: str = "miou",
    site: Path | None = None,
    publish_file_names: bool = False,
) -> Path:
    """Write the leaderboard site to `out`, and return the path of its front page.

    Only `index.html` and `models/` are replaced. A result file lists the names of its images, so a
    result on a user's own dataset is offered for download only with `publish_file_names`.
    """
    _check_destination(results, out)
    settings = read_site(site, results)
    comparisons = compare(results_in(results, outside=out / MODELS), Metric(metric))
    comparisons.sort(key=lambda c: (c.title, c.description.split != "standard", c.description.id))
    for message in dict.fromkeys(text for c in comparisons for text in warnings_of(c)):
        warn(message)
    names = {entry: f"{c.title} {entry.label}" for c in comparisons for entry in c.entries}
    pages = dict(zip(names, slugs(list(names.values())), strict=True))
    anchors = slugs([comparison.title for comparison in comparisons])
    boards = [Board(c, anchor, pages) for c, anchor in zip(comparisons, anchors, strict=True)]
    boards.sort(key=lambda board: -len(board.standings))  # the most models first

    with exclusive(out / INDEX):
        draft = Path(temporary_name(out))
        try:
            _write_pages(boards, settings, draft, names_images=publish_file_names)
            _publish(draft, out)
        finally:
            for name in filter(is_temporary, os.listdir(out)):  # including drafts of a killed run
                shutil.rmtree(out / name, ignore_errors=True)
    return out / INDEX


def _write_pages(boards: list[Board], site: Site, draft: Path, *, names_images: bool) -> None:
    paths = [standing.entry.path for board in boards for standing in board.standings]
    copies = sum(path.stat().st_size for path in paths if path) <= MOST_COPIED_BYTES
    with progress("Drawing", len(paths)) as advance:
        for board in boards:
            is_public = names_images or is_builtin(board.comparison.description.dataset)
            for standing in board.standings:
                folder = draft / MODELS / board.slugs[standing.entry]
                _write_model(board, standing, site, folder, copies=copies and is_public)
                advance(1)
    page = render_page("index.html", site=site, boards=boards, names_images=names_images, **HELPERS)
    (draft / INDEX).write_text(page, "utf-8")


def _publish(draft: Path, out: Path) -> None:
    """Swap the finished draft site into `out` with three renames, and roll back if interrupted.

    The old site is not touched until the new one is complete. Files in `models/` that are not model
    pages are kept.
    """
    if (out / MODELS).is_dir():
        for path in (out / MODELS).iterdir():
            if not _is_model_page(path) and not (draft / MODELS / path.name).exists():
                copy = shutil.copytree if path.is_dir() else shutil.copy2
                copy(path, draft / MODELS / path.name)
        os.rename(out / MODELS, draft / "old")
    try:
        os.rename(draft / MODELS, out / MODELS)
        os.replace(draft / INDEX, out / INDEX)
    except BaseException:  # such as Ctrl-C between the renames; restore the old site
        if (draft / INDEX).exists():
            if not (draft / MODELS).exists():
                os.rename(out / MODELS, draft / MODELS)
            if (draft / "old").exists():
                os.rename(draft / "old", out / MODELS)
        raise


def _is_model_page(folder: Path) -> bool:
    has_download = any(folder.glob("*.h5")) or (folder / f"{folder.name}.json").is_file()
    return (folder / INDEX).is_file() and has_download


def _check_destination(results: Path, out: Path) -> None:
    if results.resolve().is_relative_to((out / MODELS).resolve()):
        raise InputError(
            f"The results are inside {out / MODELS}, which is replaced each time the leaderboard "
            "is written. Keep the results elsewhere."
        )
    index = out / INDEX
    is_leaderboard = index.is_file() and SIGNATURE.encode() in index.read_bytes()
    has_other_models = any(not _is_model_page(path) for path in (out / MODELS).glob("*"))
    if not is_leaderboard and (index.exists() or has_other_models):
        raise InputError(f"{out} holds another site's {INDEX} or {MODELS}/. Choose another --out.")


def _write_model(
    board: Board, standing: Standing, site: Site, folder: Path, *, copies: bool
) -> None:
    entry = standing.entry
    slug = board.slugs[entry]
    alone = board.comparison.alone(entry)
    assert entry.path is not None
    folder.mkdir(parents=True)
    if copies:
        shutil.copyfile(entry.path, folder / f"{slug}.h5")
    (folder / f"{slug}.json").write_text(as_json([alone]), "utf-8")
    severities = tables.styled([*tables.severities_table(alone, [])], [], markup.CSV_STYLE)
    (folder / f"{slug}.csv").write_text(markup.as_csv(severities), "utf-8")
    model_tables = [
        table for name in MODEL_TABLES for table in tables.TABLES_BY_NAME[name](alone, [])
    ]
    page = render_page(
        "model.html",
        site=site,
        board=board,
        standing=standing,
        has_counts=copies,
        report=footnoted(
            [
                table.trimmed()
                for table in tables.styled(model_tables, [], Style())
                if table.has_values
            ]
        ),
        reliability=reliability.curves_of(entry, alone),
        reliability_note=reliability.NOTE,
        warnings=[*sample_notes([entry]), *interval_warning(alone), *condition_warning(alone)],
        facts=_facts(entry),
        provenance=_provenance(entry),
        **HELPERS,
    )
    (folder / INDEX).write_text(page, "utf-8")


def _facts(entry: Entry) -> dict[str, str]:
    """Return the facts that a model's page lists, by heading. An unknown value is empty."""
    provenance = entry.provenance
    declared = provenance.declared
    answers = {True: "yes", False: "no", None: "not declared"}
    lines = {
        "Paper": declared.paper,
        "Code": declared.code,
        "Architecture": provenance.run.architecture if provenance.run else "",
        **size_and_speed(provenance),
        "Input": provenance.input or "",
        "Test settings": provenance.test_settings,
        "Extra data": declared.extra_data or "none declared",
        "Trained on the test corruptions": answers[declared.trained_on_test_corruptions],
    }
    if declared.trained_on_test_images:
        lines["Trained on the test images"] = "it may have"
    elif declared.trained_on_test_images is not None:
        # Extra data, such as web images with no labels, may include the test images themselves.
        lines[f"Trained on the test {'labels' if declared.uses_extra_data else 'images'}"] = "no"
    return lines


def _provenance(entry: Entry) -> dict[str, str]:
    """Return the details that are needed to reproduce a result, by heading."""
    provenance = entry.provenance
    lines = {
        "Benchmark": entry.description.id + ("" if provenance.verified else " (unverified)"),
        "Scored on": f"{len(entry.conditions)} conditions of {entry.images:,} images",
    }
    if run := provenance.run:
        lines |= {
            "Checkpoint SHA-256": run.checkpoint_sha256 or "",
            "Preprocessing": ", ".join(f"{k} {v}" for k, v in (run.preprocessing or {}).items()),
            "Device": run.device or "",
        }
    return lines | {"Scored by": f"human-parsing-c {provenance.version}"}
