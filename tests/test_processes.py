"""Commands that share a folder, or are killed, lose nothing and leave nothing running."""

import os
import random
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import psutil
import pytest

import benchmark_builder
import evaluator
import heteraug
from manifests import InputError
from manifests.support.parallel import run_tasks
from tests import models
from tests.heteraug.tiny import OWN, TINY, flags, write_training
from tests.support import ROOT, python, same_counts, write_split

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

SLOW = """
import time
from tests.models import redness
def build():
    network = redness()
    network.register_forward_hook(lambda *_: time.sleep(0.1))
    return network
"""


@contextmanager
def running(*arguments, until):
    process = psutil.Popen(
        [sys.executable, *map(str, arguments)], cwd=ROOT, stderr=subprocess.DEVNULL
    )
    try:
        deadline = time.monotonic() + 120
        while not until():
            assert process.poll() is None and time.monotonic() < deadline
            time.sleep(0.01)
        yield process
    finally:
        if process.poll() is None:
            process.kill()
        process.wait()


def are_gone(processes, seconds=10):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(psutil.NoSuchProcess):
            if all(not p.is_running() or p.status() == psutil.STATUS_ZOMBIE for p in processes):
                return True
        time.sleep(0.05)
    return False


@pytest.mark.parametrize("sent", [signal.SIGTERM, signal.SIGKILL])
def test_workers_end_with_their_main_process(tmp_path, sent):
    code = "import pathlib, time; from manifests.support.parallel import run_tasks\n"
    code += "task = lambda path: (pathlib.Path(path).touch(), time.sleep(99)); "
    code += "list(run_tasks(task, sys.argv[1:], '', jobs=2))"
    marks = [tmp_path / "a", tmp_path / "b"]
    with running(
        "-c", f"import sys; {code}", *marks, until=lambda: all(m.exists() for m in marks)
    ) as process:
        children = process.children(recursive=True)
        process.send_signal(sent)
    assert len(children) >= 2
    assert are_gone(children)


def test_a_worker_that_is_killed_is_a_message():
    with pytest.raises(InputError, match=r"memory.*--jobs"):
        list(run_tasks(lambda _: os.kill(os.getpid(), signal.SIGKILL), [1, 2], "", jobs=2))


def test_a_second_run_is_refused_and_one_killed_at_a_random_time_resumes_exactly(tmp_path):
    source = write_split(tmp_path / "source", [f"{index:02}" for index in range(40)])
    bench = benchmark_builder.build(
        "lip", source=source, out=tmp_path / "b", container="on-demand", corruptions="fog"
    )
    (tmp_path / "net.py").write_text(SLOW)
    model, out = f"{tmp_path}/net.py:build", tmp_path / "r.h5"
    command = [
        "-m",
        "evaluator",
        "run",
        bench.path,
        "--model",
        model,
        "--out",
        out,
        "--jobs",
        1,
        *flags(models.PLAIN),
    ]

    def run(**options):
        return evaluator.run(bench, model, preprocessing=models.PLAIN, out=out, **options)

    with running(*command, until=lambda: any(tmp_path.glob(".r.h5.parts/*/*.npz"))) as process:
        with pytest.raises(InputError, match="Another command is writing"):
            run(resume=True)
        time.sleep(random.Random(0).uniform(0, 0.5))
        children = process.children(recursive=True)
    assert children and are_gone(children)
    (tmp_path / "net.py").write_text(SLOW + "# edited")
    with pytest.raises(InputError, match=r"net\.py has changed"):
        run(resume=True)
    (tmp_path / "net.py").write_text(SLOW)
    assert same_counts(run(resume=True), evaluator.run(bench, models.by_redness))
    (tmp_path / "net.py").write_text(SLOW + "# edited")
    with pytest.raises(InputError, match=r"net\.py has changed"):
        run(resume=True)


def test_a_second_training_is_refused_and_a_kill_leaves_no_stale_lock(tmp_path):
    source, out = write_training(tmp_path / "source"), tmp_path / "run"
    command = ["-m", "heteraug", "train", "ce2p-lip-baseline", "--source", source, "--out", out]

    def train():
        return heteraug.train("ce2p-lip-baseline", source=source, out=out, set=TINY | OWN)

    with (
        running(
            *command,
            *flags(TINY | OWN | {"steps": 10**6}),
            until=(out / "latest.safetensors").exists,
        ),
        pytest.raises(InputError, match="Another command is writing"),
    ):
        train()
    with pytest.raises(InputError, match="steps: 1000000 → 2"):
        train()


def test_dask_workers_that_join_later_get_work():
    from distributed import LocalCluster, get_worker

    def work(_):
        time.sleep(0.2)
        return get_worker().name

    local = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with LocalCluster(
        n_workers=1, threads_per_worker=1, processes=False, protocol="tcp", **local
    ) as cluster:
        names = run_tasks(work, range(30), "", jobs=None, scheduler=cluster.scheduler_address)
        first = next(names)
        cluster.scale(3)
        assert len({first, *names}) == 3


def test_a_report_prints_into_a_pipe_with_a_legacy_code_page():
    done = python(
        "-m",
        "evaluator",
        "report",
        ROOT / "tests/fixtures/0.1.0/result.h5",
        env={"PYTHONIOENCODING": "cp1252"},
    )
    assert "─" in done.stdout
