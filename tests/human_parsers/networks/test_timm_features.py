"""A timm backbone that cannot take a size names one that it can."""

from tests.support import TIMM_SETUP, python

SIZES = """
from human_parsers.networks.timm_features import TimmFeatures
from manifests import InputError

for name, built, given in [
    ("test_vit", 32, 48),  # under --scales
    ("mobilevitv2_050", 65, 65),
    ("hrnet_w18_small", 65, 65),
    ("resnet10t", 65, 65),
]:
    try:
        TimmFeatures(name, (built, built)).eval()(torch.zeros(1, 3, given, given))
        print(name, "runs")
    except InputError as error:
        print(error)
"""


def test_it_runs_or_names_a_size_that_does():
    assert python("-c", TIMM_SETUP + SIZES).stdout.splitlines() == []
