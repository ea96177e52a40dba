"""Loading workers in a container with little shared memory, and where Python spawns them."""

import subprocess
import sys

import pytest

import evaluator
import heteraug
from tests import models
from tests.heteraug.tiny import TINY, same_weights, write_training
from tests.support import ROOT, python, same_counts

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::manifests.InputWarning")]

RUN = """
import sys, evaluator
from tests import models
evaluator.run(sys.argv[1], models.redness(), preprocessing=models.PLAIN, jobs=2, out=sys.argv[2])
"""
LARGE_CROPS = TINY | {"preprocessing.size": 161, "geometry.crop": [161, 161]}
TRAIN = f"""
import sys, heteraug
heteraug.train("ce2p-lip-baseline", source=sys.argv[1], out=sys.argv[2], set={LARGE_CROPS}, jobs=2)
"""


def with_shared_memory(kilobytes, script, *arguments):
    """Run a script in a mount namespace of its own, and list what it leaves in `/dev/shm`."""
    shell = ["unshare", "--mount", "--map-root-user", "sh", "-c"]
    mount = f"mount -t tmpfs -o size={kilobytes}k tmpfs /dev/shm"
    if sys.platform != "linux" or subprocess.run([*shell, mount], capture_output=True).returncode:
        pytest.skip("needs the right to mount a small /dev/shm in a namespace")
    command = [*shell, f'{mount} && "$@" && ls /dev/shm', "sh", sys.executable, "-c", script]
    return subprocess.run(
        [*command, *map(str, arguments)], cwd=ROOT, capture_output=True, text=True, timeout=240
    )


def test_a_run_finishes_when_no_batch_fits_in_shared_memory(bench, tmp_path):
    done = with_shared_memory(128, RUN, bench.path, tmp_path / "r.h5")  # a batch has 385 kB
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
    expected = evaluator.run(bench, models.by_redness)
    assert same_counts(evaluator.read_result(tmp_path / "r.h5"), expected)


def test_a_training_finishes_when_no_batch_fits_in_shared_memory(tmp_path):
    source = write_training(tmp_path / "source")
    done = with_shared_memory(128, TRAIN, source, tmp_path / "small")  # a batch has 156 kB
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
    expected = heteraug.train(
        "ce2p-lip-baseline", source=source, out=tmp_path / "r", set=LARGE_CROPS
    )
    assert same_weights(tmp_path / "small/model.safetensors", expected)


def test_a_run_stops_with_the_cause_when_the_workers_cannot_even_start(bench, tmp_path):
    done = with_shared_memory(4, RUN, bench.path, tmp_path / "r.h5")
    assert "InputError: The loading processes found /dev/shm full" in done.stderr


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_a_script_with_no_main_guard_is_told_so(method, bench, tmp_path):
    start = f"import multiprocessing\nmultiprocessing.set_start_method('{method}', force=True)"
    (tmp_path / "script.py").write_text(start + RUN.replace("jobs=2", "jobs=1"))
    arguments = tmp_path / "script.py", bench.path, tmp_path / "r.h5"
    done = python(*arguments, env={"PYTHONPATH": str(ROOT)}, check=False, timeout=240)
    assert '`if __name__ == "__main__":`' in done.stderr.splitlines()[-1]
