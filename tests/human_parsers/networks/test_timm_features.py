"""A timm backbone that cannot take a size names one that it can."""

import pytest

from tests.support import TIMM_SETUP, python

SIZES = """
from human_parsers.networks.timm_features import TimmFeatures
from manifests import InputError

for name, built, given in [
    ("vit_tiny_patch16_224", 32, 48),  # under --scales
    ("dla34", 65, 65),
    ("dla34", 96, 96),
]:
    try:
        TimmFeatures(name, (built, built)).eval()(torch.zeros(1, 3, given, given))
        print(name, "runs")
    except InputError as error:
        print(error)
"""


@pytest.mark.slow
def test_it_runs_or_names_a_size_that_does():
    assert python("-c", TIMM_SETUP + SIZES).stdout.splitlines() == [
        "vit_tiny_patch16_224 cannot take an input of 48×48: leave out --scales, and keep 32×32.",
        "dla34 cannot take an input of 65×65: set preprocessing.size and any crop to 96×96.",
        "dla34 runs",
    ]
