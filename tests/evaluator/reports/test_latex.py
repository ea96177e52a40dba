"""The main table, compiled in a two-column paper."""

import re
import shutil
import subprocess

import pytest

import evaluator
from tests.evaluator.conftest import FIVE_SHIPPED
from tests.printing import read_pdf

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex"),
]

TEX_POINT = 72 / 72.27
PAPER = r"""\documentclass[twocolumn]{article}\usepackage{booktabs,graphicx}\pagestyle{empty}
\begin{document}\input{main}\input{intervals}\input{summary}
\begin{table*}SETTINGS\input{bare}\end{table*}\end{document}"""


def test_five_sampled_results_fit_inside_the_margins_at_7_points(tmp_path):
    five = [evaluator.read_result(name) for name in FIVE_SHIPPED]
    long_names = {five[0].name: "SegFormerB5FinetunedOnLIPWithAugMix", five[1].name: "a" * 45}
    main = evaluator.report(five, rename=long_names, out=tmp_path / "main.tex")
    bare = evaluator.report(five[:2], tabular=True, out=tmp_path / "bare.tex")
    evaluator.report(five, intervals=True, out=tmp_path / "intervals.tex")
    evaluator.report(five, table="summary", baseline=five[0], out=tmp_path / "summary.tex")
    (tmp_path / "paper.tex").write_text(
        PAPER.replace("SETTINGS", re.search("needs: (.*)", bare)[1])
    )
    command = ["pdflatex", "-interaction=nonstopmode", "paper"]
    log = subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True).stdout
    assert "Overfull" not in log
    printed = read_pdf(tmp_path / "paper.pdf")
    assert printed.smallest_digit >= 6.995 * TEX_POINT
    assert printed.right - printed.left <= 469 * TEX_POINT
    assert "The corrupted scores are estimates." in printed.text  # under the bare tabular
    for result in five:
        scores = result.scores()
        row = [scores.clean, *scores.by_corruption, scores.corrupted]
        assert " ".join(f"{score:.2f}" for score in row) in printed.text

    caption = re.search(r"\\caption\{(.*)\}", main)[1]
    body, _, note = main.partition(r"\end{tabular}")
    assert caption.count(".") <= 2 and r"\pm" not in body
    assert five[0].benchmark in note and five[0].benchmark not in body
