"""Measures how well a model's confidence predicts its errors.

The scores are the expected calibration error (ECE) and AUROC, as in the BRAVO challenge.
"""

import functools
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np

from evaluator.measures.measure import Heading, Measure, Pair, Pairs, histograms
from evaluator.metrics.jackknife import FEWEST_IMAGES
from evaluator.metrics.segmentation import percent
from manifests.imaging.images import IGNORE
from manifests.support.errors import InputError

if TYPE_CHECKING:
    import torch
    from torch import Tensor

NO_CONFIDENCE = (
    "Confidence needs a model's scores for each class, such as its logits. It cannot be measured "
    "from class ids or saved masks."
)
ECE_BINS = 15
EVEN_BINS = 50 * ECE_BINS  # a bin's centre is within 0.07 points of its pixels' confidence


def _bin_starts() -> np.ndarray:
    """Return the lower edges of the histogram bins for the confidence q.

    The bins are evenly spaced. From q = 1 − 2⁻⁶ there are also eight bins for each halving of 1 −
    q, up to the limit of float32. Stored results depend on these edges, so they must not change.
    """
    near_one = [1 - step / 16 * 0.5**power for power in range(6, 25) for step in range(9, 17)]
    return np.unique(np.array([*np.arange(EVEN_BINS) / EVEN_BINS, *near_one], np.float32))


STARTS = _bin_starts()
MIDDLES = (STARTS + np.append(STARTS[1:].astype(float), 1)) / 2
ECE_STARTS = np.searchsorted(STARTS, np.float32(np.arange(ECE_BINS) / ECE_BINS))


class Reliability(NamedTuple):
    """The data of a reliability diagram, with one percentage for each ECE bin in each array.

    An empty bin has NaN as its confidence and accuracy.
    """

    share: np.ndarray  # the percentage of all pixels that fall in each bin
    confidence: np.ndarray
    accuracy: np.ndarray


class Confidence(Measure):
    """The measure that counts histograms of confidence, the probability of the predicted class.

    The counts have the shape (3, bin). The rows count the wrong pixels, the correct foreground
    pixels, and the correct background (class 0) pixels. Every wrong pixel counts as foreground,
    because either its label or its prediction is foreground.
    """

    name = "confidence"
    headings: ClassVar = {
        "ece": Heading("ECE", "lowest", meaning="the expected calibration error"),
        "auroc": Heading("AUROC", meaning="how well confidence tells right pixels from wrong ones"),
        "foreground_ece": Heading("Foreground ECE", "lowest", needs_background=True),
        "foreground_auroc": Heading("Foreground AUROC", needs_background=True),
    }
    note = (
        "ECE is the mean gap between a pixel's confidence and the accuracy at that confidence: "
        "lower is better. AUROC is how well confidence tells right pixels from wrong ones: 50 is "
        "chance. The foreground is where truth or prediction is not background."
    )
    sample_note = (
        "For a sample, these scores cover only the sampled images. A condition with fewer than "
        f"{FEWEST_IMAGES} images gets no score, because few images overstate ECE."
    )
    fewest_sampled_images = FEWEST_IMAGES
    is_pooled = True
    needs_confidences = True

    def count_shape(self, classes: int) -> tuple[int, ...]:
        """Return the shape of one image's confidence histograms, which is (3, bins)."""
        return 3, len(STARTS)

    def count(self, pair: Pair) -> np.ndarray:
        """Always raise `InputError`, because a mask of class ids has no confidences to count."""
        raise InputError(NO_CONFIDENCE)

    def count_on_device(self, pairs: Pairs) -> "Tensor":
        """Return the confidence histograms of one image's masks, as (mask, 3, bin).

        Ignored pixels (label 255) are counted in a fourth histogram, which is dropped.
        """
        import torch

        label, masks, _, confidences = pairs
        assert confidences is not None
        bins = torch.bucketize(confidences.contiguous(), _ends_on(masks.device), right=True)
        kinds = (masks == label) * (1 + (label == 0)) + 3 * (label == IGNORE)
        places = (kinds * len(STARTS) + bins).flatten(1)
        return histograms(places, 4 * len(STARTS)).view(-1, 4, len(STARTS))[:, :3]

    def scores(self, total: np.ndarray) -> dict[str, float]:
        """Return one condition's ECE and AUROC, over all pixels and over the foreground only."""
        return {
            prefix + key: score(*wrong_and_right(total, foreground=bool(prefix)))
            for prefix in ("", "foreground_")
            for key, score in (("ece", _ece), ("auroc", _auroc))
        }


def wrong_and_right(total: np.ndarray, *, foreground: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the confidence histograms of the wrong pixels and of the correct pixels.

    `total` has the (3, bin) counts of the confidence measure. With `foreground`, the correct
    background pixels are left out.
    """
    wrong, right, right_background = total.astype(float)
    return wrong, right if foreground else right + right_background


def reliability(wrong: np.ndarray, right: np.ndarray) -> Reliability:
    """Compute a reliability diagram from the confidence histograms of wrong and correct pixels."""
    each = [wrong + right, (wrong + right) * MIDDLES, right]
    pixels, expected, correct = np.add.reduceat(each, ECE_STARTS, 1)
    return Reliability(
        percent(pixels, pixels.sum()), percent(expected, pixels), percent(correct, pixels)
    )


def _ece(wrong: np.ndarray, right: np.ndarray) -> float:
    share, confidence, accuracy = reliability(wrong, right)
    return float(share @ np.nan_to_num(abs(confidence - accuracy)) / 100)


def _auroc(wrong: np.ndarray, right: np.ndarray) -> float:
    """Return the chance, in per cent, that a correct pixel is more confident than a wrong one.

    Two pixels in the same bin are a tie, which counts as half.
    """
    return float(percent(right @ (wrong.cumsum() - wrong / 2), right.sum() * wrong.sum()))


@functools.cache
def _ends_on(device: "torch.device") -> "Tensor":
    import torch

    from human_parsers.transforms.stretching import uploaded

    return uploaded(torch.from_numpy(STARTS[1:]), device)
