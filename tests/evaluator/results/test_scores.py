import pytest

import evaluator


def test_a_results_means_are_those_of_its_table_of_metrics(results):
    result = evaluator.read_result(results["good"])
    scores, expected = result.scores(), result.metrics()["miou"].to_numpy()
    assert scores.values == pytest.approx(expected)
    assert scores.cells == pytest.approx(expected[1:].reshape(16, 5))
    assert scores.by_corruption == pytest.approx(expected[1:].reshape(16, 5).mean(1))
    assert scores.of_group("noise") == pytest.approx(expected[21:41].mean())
    assert scores.retention == pytest.approx(100 * expected[1:].mean() / expected[0])
    assert scores.mce(scores) == pytest.approx(100)
