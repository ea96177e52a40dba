"""Kills and full disks lose nothing, and never leave something that looks complete."""

import errno
import itertools
import multiprocessing
import os
import random
import signal

import pytest

import evaluator
from benchmark_builder import build, convert
from benchmark_builder.cli import main
from manifests import CONDITIONS, InputError, open_benchmark, verify
from tests.support import invoke, write_predictions, write_split

pytestmark = pytest.mark.filterwarnings("ignore::manifests.InputWarning")


def fail_at(count, failure):
    """A stand-in for `os.replace`, with which every file is published, that fails at one call."""
    calls, replace = itertools.count(), os.replace

    def failing(draft, path):
        if next(calls) == count:
            os.truncate(draft, 0) if not os.path.islink(draft) else None
            failure()
        replace(draft, path)

    return failing


def was_killed(work, count, sent=signal.SIGKILL):
    def doomed():
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
        os.replace = fail_at(count, lambda: os.kill(os.getpid(), sent))
        work()

    process = multiprocessing.get_context("fork").Process(target=doomed)
    process.start()
    process.join()
    return process.exitcode != 0


def full_disk():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    source = write_split(folder / "source", [f"{index:02}" for index in range(18)])
    return build("lip", source=source, out=folder / "out", severities=[2], jobs=1)


def making(original, command, container, out):
    if command == "convert":
        return lambda: convert(original, container=container, out=out, jobs=1)
    source = original.path.parent / "source"
    return lambda: build("lip", source=source, out=out, severities=[2], container=container, jobs=1)


@pytest.mark.slow
@pytest.mark.parametrize("command", ["build", "convert"])
@pytest.mark.parametrize(("container", "files"), [("folders", 350), ("hdf5", 43)])
def test_after_a_kill_the_same_command_gives_the_same_digest(
    original, tmp_path, command, container, files
):
    for count in [files, *random.Random(command + container).sample(range(files), 5)]:
        work = making(original, command, container, tmp_path / str(count))
        assert was_killed(work, count, signal.SIGINT if count % 5 == 1 else signal.SIGKILL)
        with pytest.raises(InputError, match="not finished"):
            open_benchmark(tmp_path / str(count))
        assert work().digest == original.digest
        assert verify(tmp_path / str(count), jobs=1) == []


@pytest.mark.parametrize("container", ["folders", "hdf5"])
def test_a_full_disk_is_one_line_and_the_same_command_finishes(
    original, tmp_path, monkeypatch, container
):
    arguments = ["build", "lip", "--source", original.path.parent / "source", "--out", tmp_path]
    arguments += ["--severities", 2, "--container", container, "--jobs", 1]
    monkeypatch.setattr(os, "replace", fail_at(30, full_disk))
    failed = invoke(main, *arguments)
    assert (failed.exit_code, "Free some space" in failed.stderr) == (1, True)
    assert not (tmp_path / "manifest.json").exists()
    assert original.digest in invoke(main, *arguments).stdout


@pytest.mark.slow
def test_a_killed_score_leaves_the_earlier_result_whole(bench, tmp_path):
    predictions, out = (
        write_predictions(bench, tmp_path / "p", conditions=CONDITIONS),
        tmp_path / "r.h5",
    )
    assert was_killed(lambda: evaluator.score(bench, predictions, name="first", out=out), 0)
    assert not out.exists()
    evaluator.score(bench, predictions, name="first", out=out)
    assert was_killed(lambda: evaluator.score(bench, predictions, name="second", out=out), 0)
    assert evaluator.read_result(out).name == "first"
