"""The strip of example corrupted images and the links at the top of the leaderboard."""

import base64
from pathlib import Path

from evaluator.reports.titles import long_title
from manifests.sources.datasets import Dataset, is_builtin

# The strip shows NASA's public-domain portrait of Eileen Collins, from scikit-image. Its tiles are
# side by side: the clean image, and then one for each of CORRUPTIONS.
STRIP = Path(__file__).with_name("strip.jpg")
CORRUPTIONS = (
    "motion_blur",
    "gaussian_noise",
    "contrast",
    "jpeg_compression",
    "fog",
    "snow",
    "frost",
)
SEVERITY = 3
TITLES = ("Clean", *map(long_title, CORRUPTIONS))

PAPER = "https://arxiv.org/abs/2309.00938"
# Keyed by the first part of a built-in dataset's name, so that `lip-groups` links to `lip`'s page.
DATASET_PAGES = {
    "lip": "https://github.com/Engineering-Course/LIP_JPPNet",
    "atr": "https://github.com/Gaoyiminggithub/Graphonomy",
    "pascal": "http://roozbehm.info/pascal-parts/pascal-parts.html",
    "cihp": "https://github.com/Engineering-Course/CIHP_PGN",
    "ccp": "https://github.com/bearpaw/clothing-co-parsing",
    "voc2012": "http://host.robots.ox.ac.uk/pascal/VOC/voc2012/",
    "cityscapes": "https://www.cityscapes-dataset.com/",
    "ade20k": "http://sceneparsing.csail.mit.edu/",
}


def strip_url() -> str:
    """Return the strip of example corruptions as a data URL. Its tiles are in `TITLES` order."""
    return f"data:image/jpeg;base64,{base64.b64encode(STRIP.read_bytes()).decode()}"


def dataset_page(dataset: Dataset) -> str | None:
    """Return the URL of a built-in dataset's home page, or None for a user's own dataset."""
    is_public = dataset.has_labels and is_builtin(dataset)
    return DATASET_PAGES[dataset.name.partition("-")[0]] if is_public else None
