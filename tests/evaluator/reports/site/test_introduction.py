"""The strip of examples and the links that open the leaderboard."""

import numpy as np
from PIL import Image
from skimage import data

import benchmark_builder
from evaluator.reports.site import introduction
from manifests.sources.datasets import builtin_datasets, load_dataset


def drawn_strip():
    """Draw the strip. The shipped file is this picture, saved as a JPEG of quality 85."""
    clean = np.array(Image.fromarray(data.astronaut()[:320, :480]).reduce(2))
    names, severity = introduction.CORRUPTIONS, introduction.SEVERITY
    tiles = [clean, *(benchmark_builder.corrupt(clean, name, severity) for name in names)]
    return Image.fromarray(np.hstack(tiles))


def test_each_example_shows_the_corruption_that_its_caption_names():
    shipped, drawn = (
        np.array(np.hsplit(np.array(strip.convert("L"), float), len(introduction.TITLES)))
        for strip in (Image.open(introduction.STRIP), drawn_strip())
    )
    distances = np.abs(shipped[:, None] - drawn).mean((2, 3))
    assert distances.argmin(1).tolist() == list(range(len(drawn)))


def test_every_built_in_dataset_has_a_link_and_a_users_own_has_none():
    assert all(introduction.dataset_page(load_dataset(name)) for name in builtin_datasets())
    assert not introduction.dataset_page(load_dataset("lip").model_copy(update={"name": "mine"}))
