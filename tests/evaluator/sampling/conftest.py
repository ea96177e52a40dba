import pytest

import benchmark_builder
import evaluator
from tests import models
from tests.support import write_split

IDS = [f"image {number}" for number in range(22)]


@pytest.fixture(scope="session")
def crowd(tmp_path_factory):
    """A benchmark of 22 images, so that a sample of 4 reaches every condition."""
    folder = tmp_path_factory.mktemp("crowd")
    source = write_split(folder / "source", IDS)
    return benchmark_builder.build("lip", source=source, out=folder / "LIP-C", jobs=1)


@pytest.fixture(scope="session")
def full(crowd):
    return evaluator.run(crowd, models.by_redness, name="Full", measures="boundary")


@pytest.fixture(scope="session")
def sampled(crowd):
    return evaluator.run(crowd, models.by_redness, name="Sampled", sample=4, measures="boundary")
