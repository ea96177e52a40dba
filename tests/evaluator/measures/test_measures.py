"""The manual's new measure, with its one registration, reaches every output."""

import re

import numpy as np
import pytest

import evaluator
from evaluator.inference.journal import Journal
from evaluator.measures import OPTIONAL_MEASURES
from tests import models
from tests.support import ROOT, report_json, write_predictions

pytestmark = pytest.mark.filterwarnings("ignore::manifests.InputWarning")

FOG = {"corruptions": ["fog"], "severities": [3], "measures": "foreground"}


@pytest.fixture
def register():
    page = (ROOT / "docs/reference/architecture.md").read_text(encoding="utf-8")
    module = {}
    exec(re.search(r"```py\n(# foreground.py.*?)```", page, re.S)[1], module)
    before = list(OPTIONAL_MEASURES)
    yield lambda: OPTIONAL_MEASURES.append(module["Foreground"]())
    OPTIONAL_MEASURES[:] = before


def by_hand(bench, condition):
    masks = np.concatenate([models.by_redness(bench.image(i, condition)).flat for i in bench.ids])
    labels = np.concatenate([bench.label(i).flat for i in bench.ids])
    return 100 * np.mean(masks[labels != 0] != 0)


def with_a_network(bench, out):
    return evaluator.run(bench, models.redness(), preprocessing=models.PLAIN, out=out, **FOG)


def with_a_function(bench, out, **options):
    return evaluator.run(bench, models.by_redness, out=out, **FOG | options)


def from_masks(bench, out):
    def predict(_, condition, index):
        return models.by_redness(bench.image(bench.ids[index], condition))

    masks = write_predictions(bench, out.parent / "masks", predict, ["clean", "fog_3"])
    return evaluator.score(bench, masks, out=out, partial=True, jobs=1, measures="foreground")


@pytest.mark.parametrize("measure", [with_a_network, with_a_function, from_masks])
def test_it_is_counted_stored_and_reported(bench, register, measure, tmp_path):
    register()
    out = tmp_path / "result.h5"
    measure(bench, out)
    expected = {name: by_hand(bench, name) for name in ("clean", "fog_3")}
    assert expected["clean"] != expected["fog_3"]

    stored = evaluator.read_result(out).metrics()["foreground_recall"]
    assert stored.to_dict() == pytest.approx(expected)
    (body,) = report_json(out)
    assert body["cells"]["fog"]["3"]["foreground_recall"] == pytest.approx(expected["fog_3"])
    table = str(evaluator.report(out, table="metrics"))
    assert "Foreground recall" in table and f"{expected['clean']:.2f}" in table


def test_it_is_resumed_from_the_journal(bench, register, tmp_path, monkeypatch, notes):
    def write_and_stop(journal, block, write=Journal.write):
        write(journal, block)
        raise KeyboardInterrupt

    register()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Journal, "write", write_and_stop)
        with_a_function(bench, tmp_path / "result.h5")
    result = with_a_function(bench, tmp_path / "result.h5", resume=True)
    assert "2 of 6 predictions are done" in notes()
    assert result.metrics()["foreground_recall"]["fog_3"] == pytest.approx(by_hand(bench, "fog_3"))


def test_an_earlier_result_opens_without_it_and_gains_it_in_the_next_run(bench, register, tmp_path):
    out = tmp_path / "result.h5"
    with_a_function(bench, out, measures=())
    register()
    assert "foreground_recall" not in evaluator.read_result(out).metrics()
    again = with_a_function(bench, out, resume=True)
    assert again.metrics()["foreground_recall"]["clean"] == pytest.approx(by_hand(bench, "clean"))
