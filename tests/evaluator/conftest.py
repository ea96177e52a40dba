from dataclasses import replace

import numpy as np
import pytest

import benchmark_builder
import evaluator
from evaluator.results import storage
from evaluator.results.result import read_result
from manifests import CONDITIONS
from tests.support import write_predictions, write_split

FIVE_SHIPPED = [
    *(f"resnet18-ccp-{arm}" for arm in ("baseline", "baseline-finetuned", "heteraug", "prime")),
    "dinov2-small-ccp",
]
ODD_NAMES = ["<b>x</b> & 50%_a", "a|b", "=1+1"]


def erring(share):
    """A parser that gets about `share` of the pixels wrong, and more with each severity."""

    def predict(label, condition, index):
        place = [c.name for c in CONDITIONS].index(condition)
        random = np.random.RandomState([index, place])
        wrong = random.rand(*label.shape) < share + 0.05 * CONDITIONS[place].severity
        return np.where(wrong, random.randint(0, 20, label.shape), label).astype(np.uint8)

    return predict


@pytest.fixture(scope="session")
def submissions(bench, tmp_path_factory):
    """Two whole submissions, by name."""
    root = tmp_path_factory.mktemp("submissions")
    shares = {"good": 0.1, "poor": 0.4}
    return {n: write_predictions(bench, root / n, erring(s), CONDITIONS) for n, s in shares.items()}


@pytest.fixture(scope="session")
def results(bench, submissions, tmp_path_factory):
    """Their result files, by name."""
    root = tmp_path_factory.mktemp("results")
    for name, folder in submissions.items():
        evaluator.score(bench, folder, out=root / f"{name}.h5")
    return {name: root / f"{name}.h5" for name in submissions}


@pytest.fixture(scope="session")
def crowd(tmp_path_factory):
    """A benchmark of 22 images: enough for intervals, and for a sample of 4 in every condition."""
    folder = tmp_path_factory.mktemp("crowd")
    source = write_split(folder / "source", [f"image {number}" for number in range(22)])
    return benchmark_builder.build("lip", source=source, out=folder / "LIP-C", jobs=1)


@pytest.fixture(scope="session")
def crowd_results(crowd, tmp_path_factory):
    """Result files on that benchmark, by name."""
    root = tmp_path_factory.mktemp("crowd-results")
    shares = {"good": 0.1, "fair": 0.2, "poor": 0.4}
    for name, share in shares.items():
        masks = write_predictions(crowd, root / name, erring(share), CONDITIONS)
        evaluator.score(crowd, masks, out=root / f"{name}.h5", jobs=1)
    return {name: root / f"{name}.h5" for name in shares}


@pytest.fixture
def variant(results, tmp_path):
    """Store a copy of a result with another name, other declarations or fewer conditions.

    `of` is a name among `results`, or a result file.
    """

    def make(name, of="good", conditions=None, digests=(), **declared):
        result = read_result(results.get(of, of))
        stamp = result.provenance.declared.model_copy(update=declared)
        changed = replace(
            result,
            provenance=result.provenance.model_copy(update={"name": name, "declared": stamp}),
            arrays={key: result.arrays[key] for key in conditions or result.arrays},
            digests=result.digests | dict(digests),
        )
        out = tmp_path / "results" / f"{len([*tmp_path.glob('results/*')])}.h5"
        storage.write(changed, out)
        return out

    return make
