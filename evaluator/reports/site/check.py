"""The checks that `evaluator check` applies to results that are submitted to a leaderboard."""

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
    """Return the reasons for refusing each result file. An empty list means that it is accepted."""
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
        if caveat := _no_reference_warning(result, site):
            warn(caveat)
        for doubt in (doubt for doubt in find_doubts(result) if doubt.is_warning):
            warn(f"{path}: {doubt.text}")
        for name in (name for name in RANKED_COLLECTIONS if name in result.digests):
            digest = result.digests[name]
            first, other = digests.setdefault((result.description.id, name), (digest, path))
            if first != digest:
                problems[path].append(
                    f"The result's {name} images are not those of {other}, although both results "
                    "have the same benchmark id."
                )
                break
    names = Counter(keys.values())
    for path, key in keys.items():
        if names[key] > 1:
            problems[path].append(
                f"Another result on this benchmark is also named {key[1]}. Give each a unique name."
            )
    return problems


def _benchmark_problems(result: Result, site: Site) -> Iterator[str]:
    description = result.description
    reference = compare_with_reference(description, result.digests)
    if site.benchmarks:
        if description.id not in site.benchmarks:
            listed = ", ".join(site.benchmarks)
            yield (
                f"The result's benchmark is {description.id}, but {SITE_FILE} accepts only "
                f"{listed}."
            )
    elif description.split != "standard" or description.settings != Settings():
        yield (
            "The result's benchmark is not the standard one. Build the benchmark from the complete "
            "standard split with the default settings, and score the model on that."
        )
    elif reference not in (None, IS_REFERENCE):
        yield f"The result's benchmark {reference}."


def _no_reference_warning(result: Result, site: Site) -> str | None:
    """Return a warning if there is no reference build or listed id to check the benchmark by."""
    description = result.description
    if site.benchmarks or compare_with_reference(description, result.digests) is not None:
        return None
    return (
        f"{description.dataset.benchmark_title} has no reference, so it was not checked that "
        f"{description.id} is built from the right images and labels. List the id of your own "
        f"build under `benchmarks` in {SITE_FILE}."
    )


def _own_problems(result: Result) -> Iterator[str]:
    """Yield the result's own problems: missing scores, missing declarations and failed checks."""
    if result.missing:
        yield f"The result lacks the conditions {first_few(result.missing)}."
    if result.is_limited:
        yield (
            f"The result covers only {result.images:,} of the benchmark's "
            f"{len(result.description.ids):,} images. Run the model without --limit."
        )
    if not result.provenance.verified:
        yield (
            "The result's submission.toml does not name the benchmark that the masks were "
            "predicted on. Set `benchmark` in that file, and also `digest` for an adopted "
            "benchmark. Then score the masks again."
        )
    declared = result.provenance.declared
    if undeclared := [key for key in DECLARATIONS if getattr(declared, key) in (None, "")]:
        where = (
            "the TOML file that you pass to `evaluator run --submission`"
            if result.provenance.run
            else "the submission.toml next to the masks"
        )
        yield f"The result does not declare {', '.join(undeclared)}. Set each of these in {where}."
    yield from (doubt.text for doubt in find_doubts(result) if not doubt.is_warning)
