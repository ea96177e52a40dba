"""From a model's classes to a dataset's."""

import pytest

import evaluator
from human_parsers.class_mapping import class_mapping
from manifests import InputError
from manifests.sources.datasets import load_dataset
from tests import models
from tests.support import same_counts

pytestmark = pytest.mark.filterwarnings("ignore::manifests.InputWarning")


def test_a_class_that_fills_one_side_of_a_pair_survives_a_flip(bench):
    """The model treats each pixel alone, so a mirror changes nothing."""
    arms = [bench.classes.index("Left-arm") if index > 9 else 0 for index in range(20)]
    options = {"preprocessing": models.PLAIN | {"class_map": arms}, "corruptions": []}
    plain, flipped = (
        evaluator.run(bench, models.redness(), flip=f, **options) for f in (False, True)
    )
    assert plain.confusion()["Left-arm"].sum() > 1000
    assert same_counts(flipped, plain)


def test_ade20ks_television_has_two_names():
    dataset = load_dataset("ade20k")
    names = [*dataset.classes[:89], "television receiver", *dataset.classes[90:]]
    assert class_mapping(dataset, 150, names, None, flip=False).class_map is None


def test_the_example_for_an_unknown_name_proposes_no_class():
    dataset = load_dataset("lip")
    with pytest.raises(InputError, match='"Cap" = "…"'):
        class_mapping(dataset, 20, ["Cap", *dataset.classes[1:]], None, flip=False)
