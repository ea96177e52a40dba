"""Sort results into comparisons, choose the metric of each, and name and order their rows."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from evaluator.baselines import baseline_file, shipped_names
from evaluator.metrics.segmentation import Metric
from evaluator.reports.comparison import Comparison, differing_digests
from evaluator.reports.entry import Entry
from evaluator.reports.sources import sources_of
from evaluator.reports.summary import Summary, summarise
from evaluator.results.provenance import RANKED_APART
from evaluator.results.result import Result
from manifests.conditions import CONDITIONS_BY_NAME
from manifests.manifest import LABELS
from manifests.support.errors import InputError, check_choice, warn
from manifests.support.parallel import run_tasks

RANKED_COLLECTIONS = (LABELS, *CONDITIONS_BY_NAME)  # results of one ranking agree in their digests
BYTES_WORTH_WORKERS = 100_000_000
MOST_WORKERS = 4

Group = list[Summary]  # results that may be compared


def compare(
    results: Iterable[Path | Result],
    metric: Metric,
    *,
    baseline: str | Path | Result | None = None,
    seeds: bool = False,
    rename: Mapping[str, str] | None = None,
    order: Sequence[str] = (),
) -> list[Comparison]:
    """Return a comparison for each benchmark among the results. `report` explains the options.

    `baseline` and `order` take a row's old and new names alike.
    """
    rename = rename or {}
    groups: list[Group] = []
    for summary in _summaries(sources_of(results), metric):
        if not _join(summary, groups):
            groups.append([summary])
    baseline_run = None
    if source := _source_of(baseline, [*_names(groups), *rename.values()]):
        baseline_run = _baseline_run(source, groups, metric)
    for name in rename:
        check_choice("name to rename", name, _names(groups))

    rows = [_entries(_in_fair_metric(group, metric), rename, seeds) for group in groups]
    entries = [entry for own in rows for entry in own]
    labels = dict.fromkeys(entry.label for entry in entries)
    wanted = [name if name in labels else rename.get(name, name) for name in _split(order, labels)]
    for name in wanted:
        check_choice("name to order", name, labels)
    if baseline_run:
        baseline = _entry_with(baseline_run, entries).label
    elif baseline is not None:
        baseline = _checked_label(str(baseline), labels, rename)
    ids = Counter(own[0].description.id for own in rows)
    return [
        Comparison(
            sorted(own, key=lambda entry: [*wanted, entry.label].index(entry.label)),
            baseline=next((entry for entry in own if entry.label == baseline), None),
            has_twin=ids[own[0].description.id] > 1,
            metric_is_fallback=own[0].metric != group[0].metric,
        )
        for own, group in zip(rows, groups, strict=True)
    ]


def _in_fair_metric(group: Group, asked: Metric) -> Group:
    """Choose the metric in which every output will show a group of results.

    With no labels each model has its own classes, and coarser classes are easier to keep. So unless
    the user names a metric, models with different classes are compared by foreground stability.
    """
    is_named = asked.is_stability  # the default, mIoU, does not exist with no labels
    if is_named or len({summary.description.dataset.classes for summary in group}) == 1:
        return group
    fair = Metric("foreground_stability")
    return [summarise(summary.source, metric=fair) for summary in group]


def _join(summary: Summary, groups: list[Group]) -> bool:
    """Add a run to the group that it may be compared with, and tell whether there is one."""
    home = next((g for g in groups if all(_are_comparable(summary, other) for other in g)), None)
    if home is not None:  # a group keeps one copy of the image ids
        summary.description = summary.description.model_copy(
            update={"ids": home[0].description.ids}
        )
        home.append(summary)
    return home is not None


def _source_of(baseline: str | Path | Result | None, names: Sequence[str]) -> Path | Result | None:
    """Return the result or the file that `baseline` stands for, unless it is a row's name."""
    if baseline is None or isinstance(baseline, Result):
        return baseline
    return None if baseline in names else baseline_file(str(baseline))


def _entry_with(summary: Summary, entries: Sequence[Entry]) -> Entry:
    """Return the entry that has this run or, if the run was dropped as a copy, its twin."""
    own = [
        entry for entry in entries if any(other.source is summary.source for other in entry.runs)
    ]
    return (own or [entry for entry in entries if entry.includes(summary)])[0]


def _checked_label(name: str, labels: Mapping[str, None], rename: Mapping[str, str]) -> str:
    label = name if name in labels else rename.get(name, name)
    twins = [other for other in labels if other.startswith(f"{label} [")]
    if twins and label not in labels:
        raise InputError(
            f"Several results are named {label}. Join them with --seeds, or choose one: "
            f"{', '.join(twins)}."
        )
    check_choice("baseline", label, dict.fromkeys([*labels, *shipped_names()]))
    return label


def _names(groups: list[Group]) -> list[str]:
    """Return the results' names, and the longer ones that tell apart results of one name."""
    names = [summary.provenance.name for summaries in groups for summary in summaries]
    names += [entry.label for summaries in groups for entry in _entries(summaries, {}, False)]
    return list(dict.fromkeys(names))


def _baseline_run(item: Path | Result, groups: list[Group], metric: Metric) -> Summary:
    """Return the summary of the baseline's result. If it is not among the runs, it joins them."""
    for summary in (summary for summaries in groups for summary in summaries):
        if summary.source is item or (
            summary.path and isinstance(item, Path) and summary.path.samefile(item)
        ):
            return summary
    summary = summarise(item, metric=metric)
    if not _join(summary, groups):
        ours = "; ".join(dict.fromkeys(_images_text(summaries[0]) for summaries in groups))
        raise InputError(
            f"The baseline {summary.provenance.name} is of {_images_text(summary)}, and no "
            f"result is of the same files: {ours}. Run both models on one benchmark, with the same "
            "--limit or none, and report both results."
        )
    return summary


def _images_text(summary: Summary) -> str:
    description = summary.description
    return f"{summary.images:,} images of {description.dataset.benchmark_title} {description.id}"


def _summaries(results: list[Path | Result], metric: Metric) -> Iterator[Summary]:
    """Large files are read on several cores, since inflating them takes most of a report's time."""
    score = partial(summarise, metric=metric)
    files = [item for item in results if isinstance(item, Path) and item.is_file()]
    if len(files) < len(results) or sum(f.stat().st_size for f in files) < BYTES_WORTH_WORKERS:
        return map(score, results)
    import joblib

    return run_tasks(score, results, "Reading", jobs=min(joblib.cpu_count(), MOST_WORKERS))


def _split(order: Sequence[str], labels: Mapping[str, None]) -> list[str]:
    """Commas separate names, but in a name that has one."""
    return [n.strip() for text in order for n in ([text] if text in labels else text.split(","))]


def _are_comparable(first: Summary, second: Summary) -> bool:
    ours, theirs = first.description, second.description
    return (
        (ours.id, first.images) == (theirs.id, second.images)
        and (ours.dataset.classes == theirs.dataset.classes or first.metric.is_stability)
        and first.metric == second.metric
        and not differing_digests(first.digests, second.digests).intersection(RANKED_COLLECTIONS)
    )


def _entries(summaries: list[Summary], rename: Mapping[str, str], seeds: bool) -> list[Entry]:
    """The input's size is among the test settings wherever it is not the same for all."""
    inputs = {summary.provenance.input for summary in summaries}
    names = Counter(summary.provenance.name for summary in summaries)
    members = defaultdict(list)
    for place, summary in enumerate(summaries):
        name = summary.provenance.name
        settings = summary.provenance.test_settings
        if len(inputs) > 1 and summary.provenance.input:
            settings += f", {summary.provenance.input}"
        told_apart = f"{name} [{_mark_of(summary, summaries)}]" if names[name] > 1 else name
        label = rename.get(told_apart, rename.get(name, name))
        members[label, settings, _kind_of(summary) if seeds else place].append(summary)
    for (label, _, _), found in members.items():
        distinct = {summary.counts_hash: summary for summary in found}
        if len(distinct) < len(found):
            warn(f"Some runs of {label} have the same counts. Each such copy counts once.")
            found[:] = distinct.values()
        metadata = found[0].provenance.run
        if len(found) > 1 and not (metadata and metadata.recipe_sha256):
            warn(
                f"The runs of {label} record no recipe, so nothing shows that only their seeds "
                "differ."
            )
    labels = Counter(label for label, _, _ in members)
    for label in (label for label, count in labels.items() if seeds and count > 1):
        warn(f"Runs of {label} differ in more than the seed, and so are kept apart.")
    return [
        Entry(
            f"{label} [{_mark_of(found[0], summaries)}]" if labels[label] > 1 else label,
            found,
            settings,
        )
        for (label, settings, _), found in members.items()
    ]


def _kind_of(summary: Summary) -> object:
    """What runs must share, besides their test settings, to be seeds of one method."""
    metadata = summary.provenance.run
    method = metadata and (metadata.architecture, metadata.recipe_sha256)
    apart = tuple(bool(getattr(summary.provenance.declared, key)) for key in RANKED_APART)
    classes = summary.description.dataset.classes
    return classes, tuple(summary.conditions), tuple(summary.attacks), summary.sample, method, apart


def _mark_of(summary: Summary, summaries: list[Summary]) -> str:
    """Return what tells a run from others of its name: its file, its folder, or its place."""
    if summary.path is None:
        return str(summaries.index(summary) + 1)
    paths = [other.path for other in summaries if other.path]
    for mark_of in (lambda path: path.stem, lambda path: path.absolute().parent.name):
        if [mark_of(path) for path in paths].count(mark_of(summary.path)) == 1:
            return mark_of(summary.path)
    return str(summary.path)
