"""Print the manual's tables of the stored results: `python -m study.tables`."""

import json
import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import evaluator
from evaluator.baselines import SHIPPED

STUDY = Path(__file__).parent
ARMS = {"baseline": "Baseline", "heteraug": "HeterAug", "prime": "PRIME with waves"}
COMPONENTS = {
    "baseline": "Baseline",
    "gridmask": "GridMask",
    "model-aware": "Model-aware alone",
    "image-aware": "Image-aware alone",
    "heteraug": "HeterAug",
}
PAIR = ("baseline", "heteraug")
GROUPS = ("blur", "noise", "digital", "weather")
SEEDS = (0, 1, 2)
SHIPPED_SEED = 1
HEADINGS = ("Training", "Clean mIoU", "mIoU_c", "Gain in clean mIoU", "Gain in mIoU_c")
MINUS = "\N{MINUS SIGN}"


def ccp_result(arm: str, seed: int = 0) -> Path:
    """Return the result file of one training on CCP, from the package or from `study/ccp`."""
    is_shipped = arm in ARMS and seed == SHIPPED_SEED
    return SHIPPED / f"resnet18-ccp-{arm}.h5" if is_shipped else STUDY / f"ccp/{arm}.{seed}.h5"


@cache
def _report(result: Path, baseline: Path) -> Any:
    """Return a result's entry in the JSON report that compares it with the baseline."""
    name = evaluator.read_result(result).name
    bodies = json.loads(evaluator.report(result, baseline=str(baseline), format="json"))["results"]
    return next(body for body in bodies if body["name"] == name)


def _markdown(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    rule = ["---", *["---:"] * (len(headings) - 1)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (headings, rule, *rows))


def _signed(value: float) -> str:
    return f"{value:+.2f}".replace("-", MINUS)


def _gain(estimate: Mapping[str, float]) -> str:
    return "{} [{}, {}]".format(*(_signed(estimate[key]) for key in ("value", "low", "high")))


def _paired_rows(results: Mapping[str, Path]) -> Iterator[list[str]]:
    """Give each result's scores, and its gains over the first result, with their intervals."""
    baseline = next(iter(results.values()))
    for label, result in results.items():
        body = _report(result, baseline)
        keys = ("clean", "corrupted")
        scores = [f"{body['estimates'][key]['value']:.2f}" for key in keys]
        gains = [_gain(body["baseline"]["gains"][key]) for key in keys]
        yield [label, *scores, *(["", ""] if result == baseline else gains)]


def paired_table(*comparisons: Mapping[str, Path]) -> str:
    """Tabulate some comparisons, each of which has its results by label, baseline first."""
    return _markdown(HEADINGS, (row for results in comparisons for row in _paired_rows(results)))


def _by_seed(arm: str) -> list[Any]:
    return [_report(ccp_result(arm, seed), ccp_result("baseline", seed)) for seed in SEEDS]


def _mean_gain(arm: str, key: str) -> str:
    return _signed(statistics.mean(run["baseline"]["gains"][key]["value"] for run in _by_seed(arm)))


def seeds_table() -> str:
    """Tabulate each arm's mean and standard deviation over the seeds, and its mean gains."""
    rows = []
    for arm, label in ARMS.items():
        cells = [label]
        for key in ("clean", "corrupted"):
            scores = [run["estimates"][key]["value"] for run in _by_seed(arm)]
            cells.append(f"{statistics.mean(scores):.2f} ± {statistics.stdev(scores):.2f}")
        gains = [_mean_gain(arm, key) for key in ("clean", "corrupted")]
        rows.append(cells + (["", ""] if arm == "baseline" else gains))
    return _markdown(HEADINGS, rows)


def groups_table() -> str:
    """Tabulate the mean gain over the seeds in each group of corruptions."""
    rows = ([ARMS[arm], *(_mean_gain(arm, key) for key in GROUPS)] for arm in list(ARMS)[1:])
    return _markdown(["Mean gain", *(group.title() for group in GROUPS)], rows)


def robustness_table() -> str:
    """Tabulate the ways to make the shipped baseline more robust, for docs/guides/robustness.md."""
    baseline = "resnet18-ccp-baseline"
    names = {
        "Baseline": baseline,
        "Trained again with HeterAug": "resnet18-ccp-heteraug",
        "Trained again with PRIME and waves": "resnet18-ccp-prime",
        "Fine-tuned with no labels": f"{baseline}-finetuned",
        "`--adapt norm`": f"{baseline}+norm",
        "`--adapt tent`": f"{baseline}+tent",
    }
    table = paired_table({label: SHIPPED / f"{name}.h5" for label, name in names.items()})
    return table.replace(HEADINGS[0], "Method", 1)


def strong_model_table() -> str:
    """Tabulate what fine-tuning does to `dinov2-small-ccp`, for docs/guides/robustness.md."""
    files = {
        "As it is shipped": "original",
        "Fine-tuned with no labels": "finetuned",
        "The same, with `--train-on low_light`": "low-light",
    }
    results = {label: STUDY / f"dinov2/{name}.h5" for label, name in files.items()}
    original = next(iter(results.values()))
    rows = []
    for row, result in zip(_paired_rows(results), results.values(), strict=True):
        gain = _report(result, original)["baseline"]["gains"]["extra_low_light"]
        rows.append([*row, "" if result == original else _gain(gain)])
    return _markdown(["Model", *HEADINGS[1:], "Gain under `low_light`"], rows)


def tables() -> dict[str, str]:
    """Return every table of docs/results/study.md, in its order."""
    each_seed = [
        {f"{label}, seed {seed}": ccp_result(arm, seed) for arm, label in ARMS.items()}
        for seed in SEEDS
    ]
    return {
        "seeds": seeds_table(),
        "groups": groups_table(),
        "each seed": paired_table(*each_seed),
        "long": paired_table({ARMS[arm]: ccp_result(f"long-{arm}") for arm in PAIR}),
        "components": paired_table({name: ccp_result(arm) for arm, name in COMPONENTS.items()}),
        "shrunk": paired_table({ARMS[arm]: ccp_result(f"168-{arm}") for arm in PAIR}),
        "pascal": paired_table({ARMS[arm]: SHIPPED / f"resnet18-{arm}.h5" for arm in ARMS}),
        "pascal, larger": paired_table({ARMS[a]: STUDY / f"resnet18-large-{a}.h5" for a in PAIR}),
        "frozen": paired_table({ARMS[arm]: STUDY / f"frozen-{arm}.h5" for arm in ARMS}),
    }


if __name__ == "__main__":
    print(*tables().values(), robustness_table(), strong_model_table(), sep="\n\n")
