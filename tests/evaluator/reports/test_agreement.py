"""The text report, the HTML report, the site and the gate agree on the metric and the winner."""

import csv
import html
import io
import re
from dataclasses import replace

import numpy as np
import pytest
import torch

import evaluator
from evaluator.reports.site.leaderboard import write_leaderboard
from manifests import CONDITIONS, InputError
from tests import models, scenes

pytestmark = pytest.mark.filterwarnings("ignore::manifests.InputWarning")


class Scripted(torch.nn.Module):
    """Gives a clean scene its label, and a corrupted one `corrupt(label)`."""

    def __init__(self, album, classes, corrupt):
        super().__init__()
        self.classes = classes
        self.masks = {}
        for seed, image_id in enumerate(album.ids):
            label = scenes.scene(seed)[1]
            for condition in reversed(album.conditions):
                mask = corrupt(label) if condition.severity else label
                self.masks[album.image(image_id, condition).tobytes()] = mask.clip(0, classes - 1)

    def forward(self, inputs):
        images = inputs.permute(0, 2, 3, 1).byte().numpy()
        masks = [self.masks.get(i.tobytes(), np.zeros(i.shape[:2])) for i in images]
        chosen = torch.tensor(np.array(masks)).long()
        return 9.0 * torch.nn.functional.one_hot(chosen, self.classes).permute(0, 3, 1, 2)


@pytest.fixture(scope="module")
def unlike(tmp_path_factory):
    """A folder with two results on photographs, of which each wins in one metric.

    Coarse has one foreground class, and loses a tenth of it to any corruption. Fine keeps all of
    the foreground, but exchanges two of its three classes.
    """
    root = tmp_path_factory.mktemp("unlike")
    album = scenes.unlabelled(root, count=3)
    networks = {
        "Coarse": Scripted(album, 2, lambda label: label * (np.arange(44) % 10 > 0)),
        "Fine": Scripted(album, 4, np.array([0, 2, 1, 3]).take),
    }
    for name, network in networks.items():
        evaluator.run(album, network, preprocessing=models.PLAIN, name=name, out=f"{root}/results/")
    return root / "results"


def words(page):
    return " ".join(html.unescape(re.sub(r"(?s)<(style|script).*?</\1>|<.*?>", " ", page)).split())


def answer_in(text):
    return re.search(r"(\w+) scores highest: its (.*?) under corruption", text).groups()[::-1]


def answers(folder, site, names, **metric):
    """Return the metric's title and the winner, as each output gives them."""
    found = {}
    found["text answer"] = answer_in(" ".join(evaluator.report(folder, **metric).split()))
    table = evaluator.report(folder, table="corruptions", **metric)
    # The models are the columns, and the mean is the last row.
    heading, *_, last = re.findall(r"(?m)^.*  (\S+) +(\S+)$", table)
    assert set(heading) == set(names)
    winner = max(zip(map(float, last), heading, strict=True))[1]
    found["text table"] = re.search(r": (.*) by corruption", table)[1], winner

    page = evaluator.report(folder, format="html", **metric)
    found["HTML answer"] = answer_in(words(page))
    ranking = re.search(r'(?s)"col">([^<]*)<sub>.*?name">(\w+)</th>\s*<td><strong>', page)
    found["HTML ranking"] = ranking.groups()
    found["HTML chart"] = re.search(r'(?s)series-0"></i>(\w+).*?<h3>(.*?) under', page).groups()[
        ::-1
    ]

    board = write_leaderboard(folder, out=site, **metric).read_text("utf-8")
    title = re.search(r'data-key="corrupted".*?"button">(.*?)<sub>', board)[1]
    found["site"] = title, re.search(r'data-value="1">1</td>\s*<th.*?html">(\w+)', board)[1]
    found["site's answer"] = answer_in(words(board))

    (row, *_) = csv.DictReader(io.StringIO(evaluator.report(folder, format="csv", **metric)))
    found["CSV"] = row["metric"].replace("_", " "), winner
    return {output: (title.lower(), name) for output, (title, name) in found.items()}


def gate_failure(folder, baseline, **metric):
    try:
        evaluator.report(folder, baseline=baseline, max_drop=0, table="summary", **metric)
    except evaluator.DropError as error:
        return str(error)
    return None


def test_with_labels_every_output_names_one_metric_and_one_winner(results, tmp_path):
    folder = results["good"].parent
    found = answers(folder, tmp_path, ("good", "poor"), metric="f1")
    assert found == dict.fromkeys(found, ("f1", "good"))
    assert gate_failure(folder, "poor", metric="f1") is None
    assert "poor: its F1_c is" in gate_failure(folder, "good", metric="f1")


def test_models_with_different_classes_are_compared_on_the_foreground_everywhere(unlike, tmp_path):
    coarse, fine = evaluator.read_results(unlike)
    assert coarse.stability_c > fine.stability_c + 20  # so the other metric has the other winner
    found = answers(unlike, tmp_path, ("Coarse", "Fine"))
    assert found == dict.fromkeys(found, ("foreground stability", "Fine"))
    assert gate_failure(unlike, "Coarse") is None
    assert "Coarse: its Foreground stability_c is" in gate_failure(unlike, "Fine")


def test_a_metric_that_the_user_names_is_used_everywhere_or_refused(unlike, tmp_path):
    found = answers(unlike, tmp_path, ("Coarse", "Fine"), metric="stability")
    assert found == dict.fromkeys(found, ("stability", "Coarse"))
    with pytest.raises(InputError, match="has other classes than"):
        gate_failure(unlike, "Fine", metric="stability")


def test_a_partial_result_that_the_site_does_not_rank_is_not_the_reports_winner(variant, tmp_path):
    folder = variant("Whole", "poor").parent
    variant("Trial", "good", conditions=["clean", "fog_1"])
    assert "The mIoU of Whole under corruption" in words(evaluator.report(folder, format="html"))
    board = write_leaderboard(folder, out=tmp_path / "site").read_text("utf-8")
    assert re.findall(r'data-value="\d">\d</td>\s*<th.*?html">(\w+)', board) == ["Whole"] * 3


def test_a_third_model_with_other_classes_does_not_loosen_the_gate_for_the_first_two(unlike):
    coarse, fine = evaluator.read_results(unlike)
    twin = replace(fine, provenance=fine.provenance.model_copy(update={"name": "Twin"}))
    with pytest.raises(InputError, match="Twin has the classes of Fine, and another result"):
        gate_failure([coarse, fine, twin], "Fine")


def test_a_result_with_no_clean_score_is_left_out_for_that_reason(results, variant):
    corrupted = variant("Corrupted only", conditions=[str(c) for c in CONDITIONS[1:]])
    page = words(evaluator.report([results["poor"], corrupted], format="html"))
    assert "Corrupted only has no clean score, and is left out of the ranking." in page
