from dataclasses import replace

import numpy as np
import pytest

import evaluator
from evaluator.results.result import read_result, write_result
from manifests import CONDITIONS
from tests.support import write_predictions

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


@pytest.fixture
def variant(results, tmp_path):
    """Store a copy of a result with another name, other declarations or fewer conditions."""

    def make(name, of="good", conditions=None, digests=(), **declared):
        result = read_result(results[of])
        stamp = result.provenance.declared.model_copy(update=declared)
        changed = replace(
            result,
            provenance=result.provenance.model_copy(update={"name": name, "declared": stamp}),
            counts={key: result.counts[key] for key in conditions or result.counts},
            digests=result.digests | dict(digests),
        )
        out = tmp_path / "results" / f"{len([*tmp_path.glob('results/*')])}.h5"
        write_result(changed, out)
        return out

    return make
