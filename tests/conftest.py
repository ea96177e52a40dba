import os

# The tests run side by side, so each keeps to one thread. This must come before NumPy loads.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import pytest
from hypothesis import settings

import benchmark_builder
from tests.support import write_split

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")

IDS = ["a", "b_1", "c"]


@pytest.fixture
def source(tmp_path):
    """Three images in LIP's flat layout."""
    return write_split(tmp_path / "source", IDS)


@pytest.fixture(scope="session")
def bench(tmp_path_factory):
    """Their whole benchmark, which no test may change."""
    folder = tmp_path_factory.mktemp("bench")
    source = write_split(folder / "source", IDS)
    return benchmark_builder.build("lip", source=source, out=folder / "LIP-C", jobs=1)


@pytest.fixture
def notes(caplog):
    """A function that returns the notes that were logged since its last call."""

    caplog.set_level("INFO", "human_parsing_c")

    def read():
        text = "\n".join(caplog.messages)
        caplog.clear()
        return text

    return read
