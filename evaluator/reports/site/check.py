"""Check the results that are submitted to a leaderboard."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from evaluator.reports.grouping import RANKED_COLLECTIONS
from evaluator.reports.site.settings import SITE_FILE, Site
from evaluator.results.doubts import find_doubts
from evaluator.results.result import Result, read_result
from manifests.manifest import Settings
from manifests.references import IS_REFERENCE, compare_with_reference
from manifests.support.errors import InputError, first_few, warn

DECLARATIONS = ("flip", "scales", "extra_data", "trained_on_test_corruptions")


def check_results(paths: Sequence[Path], site: Site) -> dict[Path, list[str]]:
    """What keeps each file off the board. An empty list admits it."""
    problems = {}
    keys = {}
    digests: dict[tuple[str, str], tuple[str, Path]] = {}
    for path in paths:
        try:
            result = read_result(path)
        except InputError as error:
            problems[path] = [str(error)]
            continue
        problems[path] = [*_benchmark_problems(result, site), *_own_problems(result)]
        keys[path] = result.description.id, result.provenance.name
        if caveat := _unchecked(result, site):
            warn(caveat)
        for doubt in (doubt for doubt in find_doubts(result) if doubt.is_warning):
            warn(f"{path}: {doubt.text}")
        for name in (name for name in RANKED_COLLECTIONS if name in result.digests):
            digest = result.digests[name]
            first, other = digests.setdefault((result.description.id, name), (digest, path))
            if first != digest:
                problems[path].append(f"Its {name} images are not those of {other}.")
                break
    names = Counter(keys.values())
    for path, key in keys.items():
        if names[key] > 1:
            problems[path].append(f"Another result on this benchmark is also named {key[1]}.")
    return problems


def _benchmark_problems(result: Result, site: Site) -> Iterator[str]:
    description = result.description
    reference = compare_with_reference(description, result.digests)
    if site.benchmarks:
        if description.id not in site.benchmarks:
            listed = ", ".join(site.benchmarks)
            yield f"Its benchmark is {description.id}, and {SITE_FILE} accepts only {listed}."
    elif description.split != "standard" or description.settings != Settings():
        yield "Its benchmark is not the standard one: the whole split, built with no options."
    elif reference not in (None, IS_REFERENCE):
        yield f"Its benchmark {reference}."


def _unchecked(result: Result, site: Site) -> str | None:
    description = result.description
    if site.benchmarks or compare_with_reference(description, result.digests) is not None:
        return None
    return (
        f"{description.dataset.benchmark_title} has no reference, so it was not checked that "
        f"{description.id} is built from the right images and labels. List the id of your own "
        f"build under `benchmarks` in {SITE_FILE}."
    )


def _own_problems(result: Result) -> Iterator[str]:
    if result.missing:
        yield f"It lacks the conditions {first_few(result.missing)}."
    if result.is_limited:
        yield f"It covers only {result.images:,} of the {len(result.description.ids):,} images."
    if not result.provenance.verified:
        yield "Its submission.toml does not name the benchmark that the parser read."
    declared = result.provenance.declared
    if silent := [key for key in DECLARATIONS if getattr(declared, key) in (None, "")]:
        where = "a file for `run --submission`" if result.provenance.run else "its submission.toml"
        yield f"It does not declare {', '.join(silent)}. Put them in {where}."
    yield from (doubt.text for doubt in find_doubts(result) if not doubt.is_warning)
