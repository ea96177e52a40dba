import os
import re
import subprocess
import sys

from tests.support import ROOT


def test_the_gpu_report_runs_on_a_cpu_and_says_that_it_is_no_gpus():
    words, environment = [sys.executable, "-m", "speed.gpu_report"], {"CUDA_VISIBLE_DEVICES": ""}
    said = subprocess.check_output(words, cwd=ROOT, env=os.environ | environment, text=True)
    assert "No CUDA GPU" in said
    assert re.search(r"fp32: our run on demand [\d.]+, the network alone [\d.]+", said)
    assert re.search(r"a step with HeterAug takes [\d.]+ s", said)
