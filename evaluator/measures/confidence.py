"""Whether a model knows when it is wrong: ECE and AUROC, as in the BRAVO challenge."""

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

NO_CONFIDENCE = "Confidence needs a model's scores: class ids and masks have none."
ECE_BINS = 15
EVEN_BINS = 50 * ECE_BINS  # a bin's middle stands for its pixels, to within 0.07 points


def _bin_starts() -> np.ndarray:
    """Even bins and, from 1 − 2⁻⁶, eight for each halving of 1 − q, as far as float32 goes.

    Stored results depend on these.
    """
    near_one = [1 - step / 16 * 0.5**power for power in range(6, 25) for step in range(9, 17)]
    return np.unique(np.array([*np.arange(EVEN_BINS) / EVEN_BINS, *near_one], np.float32))


STARTS = _bin_starts()
MIDDLES = (STARTS + np.append(STARTS[1:].astype(float), 1)) / 2
ECE_STARTS = np.searchsorted(STARTS, np.float32(np.arange(ECE_BINS) / ECE_BINS))


class Reliability(NamedTuple):
    """In per cent, for each of ECE's bins. An empty one has no confidence or accuracy."""

    share: np.ndarray  # of the pixels
    confidence: np.ndarray
    accuracy: np.ndarray


class Confidence(Measure):
    """Histograms of q, the probability of the predicted class, as (3, bin).

    They are of the wrong pixels, the right ones of the foreground, and the right ones of class 0.
    A wrong pixel is foreground in its truth or its prediction.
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
        "In a sample they are those of the images that were seen. A condition with fewer than "
        f"{FEWEST_IMAGES} images has none, because few images overstate ECE."
    )
    fewest_sampled_images = FEWEST_IMAGES
    is_pooled = True
    needs_confidences = True

    def count_shape(self, classes: int) -> tuple[int, ...]:
        return 3, len(STARTS)

    def count(self, pair: Pair) -> np.ndarray:
        raise InputError(NO_CONFIDENCE)

    def count_on_device(self, pairs: Pairs) -> "Tensor":
        """Truth 255 goes to a fourth histogram, which is dropped."""
        import torch

        label, masks, _, confidences = pairs
        assert confidences is not None
        bins = torch.bucketize(confidences.contiguous(), _ends_on(masks.device), right=True)
        kinds = (masks == label) * (1 + (label == 0)) + 3 * (label == IGNORE)
        places = (kinds * len(STARTS) + bins).flatten(1)
        return histograms(places, 4 * len(STARTS)).view(-1, 4, len(STARTS))[:, :3]

    def scores(self, total: np.ndarray) -> dict[str, float]:
        return {
            prefix + key: score(*wrong_and_right(total, foreground=bool(prefix)))
            for prefix in ("", "foreground_")
            for key, score in (("ece", _ece), ("auroc", _auroc))
        }


def wrong_and_right(total: np.ndarray, *, foreground: bool) -> tuple[np.ndarray, np.ndarray]:
    wrong, right, right_background = total.astype(float)
    return wrong, right if foreground else right + right_background


def reliability(wrong: np.ndarray, right: np.ndarray) -> Reliability:
    each = [wrong + right, (wrong + right) * MIDDLES, right]
    pixels, expected, correct = np.add.reduceat(each, ECE_STARTS, 1)
    return Reliability(
        percent(pixels, pixels.sum()), percent(expected, pixels), percent(correct, pixels)
    )


def _ece(wrong: np.ndarray, right: np.ndarray) -> float:
    share, confidence, accuracy = reliability(wrong, right)
    return float(share @ np.nan_to_num(abs(confidence - accuracy)) / 100)


def _auroc(wrong: np.ndarray, right: np.ndarray) -> float:
    """The chance that a right pixel has a higher q than a wrong one. A shared bin counts half."""
    return float(percent(right @ (wrong.cumsum() - wrong / 2), right.sum() * wrong.sum()))


@functools.cache
def _ends_on(device: "torch.device") -> "Tensor":
    import torch

    from human_parsers.transforms.stretching import uploaded

    return uploaded(torch.from_numpy(STARTS[1:]), device)
