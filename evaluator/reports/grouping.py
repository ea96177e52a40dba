"""Grouping results by benchmark, choosing each group's metric, and naming and ordering its rows."""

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
from evaluator.results.provenance import RANKED_SEPARATELY
from evaluator.results.result import Result
from manifests.conditions import CONDITIONS_BY_NAME
from manifests.manifest import LABELS
from manifests.support.errors import InputError, check_choice, warn
from manifests.support.parallel import run_tasks

# Results are ranked together only if their digests agree for the labels and these conditions.
RANKED_COLLECTIONS = (LABELS, *CONDITIONS_BY_NAME)
BYTES_WORTH_WORKERS = 100_000_000
MOST_WORKERS = 4

Group = list[Summary]  # results that can be compared with each other


def compare(
    results: Iterable[Path | Result],
    metric: Metric,
    *,
    baseline: str | Path | Result | None = None,
    seeds: bool = False,
    rename: Mapping[str, str] | None = None,
    order: Sequence[str] = (),
) -> list[Comparison]:
    """Group results that can be compared with each other, and return a `Comparison` for each group.

    There is usually one group for each benchmark. The options are documented in `report`.
    `baseline` and `order` accept a row's name from either before or after `rename`.
    """
    rename = rename or {}
    groups: list[Group] = []
    for summary in _summaries(sources_of(results), metric):
        if not _add_to_group(summary, groups):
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
            shares_id=ids[own[0].description.id] > 1,
            metric_is_fallback=own[0].metric != group[0].metric,
        )
        for own, group in zip(rows, groups, strict=True)
    ]


def _in_fair_metric(group: Group, asked: Metric) -> Group:
    """Return a group of results, rescored in another metric if `asked` would be unfair to some.

    On a benchmark with no labels, each model has its own classes, and coarser classes are easier to
    keep stable. So models with different classes are compared by foreground stability, unless the
    user names a metric.
    """
    is_named = asked.is_stability  # the default is mIoU, so stability was the user's choice
    if is_named or len({summary.description.dataset.classes for summary in group}) == 1:
        return group
    fair = Metric("foreground_stability")
    return [summarise(summary.source, metric=fair) for summary in group]


def _add_to_group(summary: Summary, groups: list[Group]) -> bool:
    """Add a run to the first group that it is comparable with, and tell whether there was one."""
    home = next((g for g in groups if all(_are_comparable(summary, other) for other in g)), None)
    if home is not None:  # share one copy of the image ids within a group, to save memory
        summary.description = summary.description.model_copy(
            update={"ids": home[0].description.ids}
        )
        home.append(summary)
    return home is not None


def _source_of(baseline: str | Path | Result | None, names: Sequence[str]) -> Path | Result | None:
    """Return the `Result` or file that `baseline` refers to, or None if it is a row's name."""
    if baseline is None or isinstance(baseline, Result):
        return baseline
    return None if baseline in names else baseline_file(str(baseline))


def _entry_with(summary: Summary, entries: Sequence[Entry]) -> Entry:
    """Return the row that has this run or, if it was dropped as a duplicate, an identical one."""
    own = [
        entry for entry in entries if any(other.source is summary.source for other in entry.runs)
    ]
    return (own or [entry for entry in entries if entry.includes(summary)])[0]


def _checked_label(name: str, labels: Mapping[str, None], rename: Mapping[str, str]) -> str:
    """Return the row label for a baseline's name. Raise if the name is unknown or ambiguous."""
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
    """Return the results' names, and the `name [suffix]` labels of results with the same name."""
    names = [summary.provenance.name for summaries in groups for summary in summaries]
    names += [entry.label for summaries in groups for entry in _entries(summaries, {}, False)]
    return list(dict.fromkeys(names))


def _baseline_run(item: Path | Result, groups: list[Group], metric: Metric) -> Summary:
    """Return the baseline's summary, and add it to its group if it is not among the results."""
    for summary in (summary for summaries in groups for summary in summaries):
        if summary.source is item or (
            summary.path and isinstance(item, Path) and summary.path.samefile(item)
        ):
            return summary
    summary = summarise(item, metric=metric)
    if not _add_to_group(summary, groups):
        ours = "; ".join(dict.fromkeys(_images_text(summaries[0]) for summaries in groups))
        raise InputError(
            f"The baseline {summary.provenance.name} was scored on {_images_text(summary)}, and no "
            f"result was scored on the same images. The results cover: {ours}. Run both models on "
            "one benchmark, with the same --limit or none, and report both results."
        )
    return summary


def _images_text(summary: Summary) -> str:
    description = summary.description
    return f"{summary.images:,} images of {description.dataset.benchmark_title} {description.id}"


def _summaries(results: list[Path | Result], metric: Metric) -> Iterator[Summary]:
    """Summarise each result. Large files are read in parallel, because decompression is slow."""
    score = partial(summarise, metric=metric)
    files = [item for item in results if isinstance(item, Path) and item.is_file()]
    if len(files) < len(results) or sum(f.stat().st_size for f in files) < BYTES_WORTH_WORKERS:
        return map(score, results)
    import joblib

    return run_tasks(score, results, "Reading", jobs=min(joblib.cpu_count(), MOST_WORKERS))


def _split(order: Sequence[str], labels: Mapping[str, None]) -> list[str]:
    """Split comma-separated row names, but keep a string intact if it is itself a row's name."""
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
    """Turn a group of results into uniquely labelled rows. With `seeds`, merge runs of one method.

    If the results differ in input size, each row's test settings include that size.
    """
    inputs = {summary.provenance.input for summary in summaries}
    names = Counter(summary.provenance.name for summary in summaries)
    members = defaultdict(list)
    for place, summary in enumerate(summaries):
        name = summary.provenance.name
        settings = summary.provenance.test_settings
        if len(inputs) > 1 and summary.provenance.input:
            settings += f", {summary.provenance.input}"
        unique_name = (
            f"{name} [{_distinct_suffix(summary, summaries)}]" if names[name] > 1 else name
        )
        label = rename.get(unique_name, rename.get(name, name))
        members[label, settings, _method_key(summary) if seeds else place].append(summary)
    for (label, _, _), found in members.items():
        distinct = {summary.counts_hash: summary for summary in found}
        if len(distinct) < len(found):
            warn(
                f"Some runs of {label} have identical pixel counts, so they seem to be copies of "
                "one result. Each such copy counts once."
            )
            found[:] = distinct.values()
        metadata = found[0].provenance.run
        if len(found) > 1 and not (metadata and metadata.recipe_sha256):
            warn(
                f"The runs of {label} are averaged as seeds, but they record no recipe, so "
                "nothing shows that only their seeds differ."
            )
    labels = Counter(label for label, _, _ in members)
    for label in (label for label, count in labels.items() if seeds and count > 1):
        warn(f"Runs of {label} differ in more than the seed, so they get separate rows.")
    return [
        Entry(
            f"{label} [{_distinct_suffix(found[0], summaries)}]" if labels[label] > 1 else label,
            found,
            settings,
        )
        for (label, settings, _), found in members.items()
    ]


def _method_key(summary: Summary) -> object:
    """Return the key on which runs must agree, besides test settings, to be merged as seeds."""
    metadata = summary.provenance.run
    method = metadata and (metadata.architecture, metadata.recipe_sha256)
    apart = tuple(bool(getattr(summary.provenance.declared, key)) for key in RANKED_SEPARATELY)
    classes = summary.description.dataset.classes
    return classes, tuple(summary.conditions), tuple(summary.attacks), summary.sample, method, apart


def _distinct_suffix(summary: Summary, summaries: list[Summary]) -> str:
    """Return a suffix that distinguishes a run from others with the same name.

    The suffix is the run's file name, folder name or path. For a result in memory, it is the
    position in the list.
    """
    if summary.path is None:
        return str(summaries.index(summary) + 1)
    paths = [other.path for other in summaries if other.path]
    for suffix_of in (lambda path: path.stem, lambda path: path.absolute().parent.name):
        if [suffix_of(path) for path in paths].count(suffix_of(summary.path)) == 1:
            return suffix_of(summary.path)
    return str(summary.path)
