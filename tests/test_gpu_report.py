import os
import re
import subprocess
import sys

import pytest
import torch

from speed.inference import usual_loop
from tests.support import ROOT


@pytest.mark.slow
def test_the_gpu_report_runs_on_a_cpu_and_says_that_it_is_no_gpus():
    words, environment = [sys.executable, "-m", "speed.gpu_report"], {"CUDA_VISIBLE_DEVICES": ""}
    said = subprocess.check_output(words, cwd=ROOT, env=os.environ | environment, text=True)
    assert "No CUDA GPU" in said
    assert re.search(r"fp32: our run on demand [\d.]+, the network alone [\d.]+", said)
    assert re.search(r"a step with HeterAug takes [\d.]+ s", said)
    for subject in ("norm", "tent", "Fine-tuning with no labels, images a second:"):
        assert re.search(rf"{subject} [\d.]+", said)
    assert re.search(r"PGD .* [\d.]+ in batches", said)


def test_the_usual_loop_has_the_precision_of_ours(bench):
    allowed = []

    def network(inputs):
        allowed.append(torch.backends.cudnn.allow_tf32)
        return {"logits": inputs}

    usual_loop(bench, network, torch.device("cpu"), 33)
    assert (allowed, torch.backends.cudnn.allow_tf32) == ([False] * 3, True)
