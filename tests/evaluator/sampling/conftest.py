import pytest

import evaluator
from tests import models


@pytest.fixture(scope="session")
def full(crowd):
    return evaluator.run(crowd, models.by_redness, name="Full", measures="boundary")


@pytest.fixture(scope="session")
def sampled(crowd):
    return evaluator.run(crowd, models.by_redness, name="Sampled", sample=4, measures="boundary")
