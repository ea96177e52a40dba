"""The Lovász-Softmax loss (Berman et al. 2018), a convex surrogate of 1 − IoU.

For each class, the pixels are sorted by their error, which is 1 − p on the class's own pixels and p
on the others. A pixel's weight is what it adds to 1 − IoU if it and all worse pixels are wrong. The
loss is the weighted sum of the errors. No gradient flows through the weights. Computing them is
most of the work, so there is one routine for CPUs and another for GPUs.
"""

import numpy as np
import torch
from torch import Tensor

from manifests.sources.datasets import IGNORE
from manifests.support.jit import kernel

# The bit pattern of float32 1.0, which fits in 30 bits. Non-negative floats sort like their bits.
ONE_AS_BITS = 0x3F800000


def lovasz_softmax(logits: Tensor, labels: Tensor) -> Tensor:
    """Return the batch's Lovász-Softmax loss, averaged over the classes present in its labels."""
    probabilities = logits.float().softmax(1)
    find = _slopes_class_by_class if logits.device.type == "cpu" else _slopes_in_one_sort
    slopes, constant, present = find(probabilities.detach(), labels)
    return ((probabilities * slopes).sum() + constant) / present.clamp(min=1)


def _slopes_class_by_class(probabilities: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Compute the Lovász weights one class at a time, so that the data stays in the CPU's cache.

    Returns:
        The slope of the summed loss with respect to each probability, the loss when all
        probabilities are 0, and the number of classes present. A slope is the pixel's weight,
        negated on the class's own pixels.
    """
    batch, classes = probabilities.shape[:2]
    truth = labels.reshape(batch, -1).numpy()
    values = probabilities.reshape(batch, classes, -1).numpy()
    totals = np.bincount(truth.ravel(), minlength=IGNORE)[:classes]
    keys = np.empty(np.count_nonzero(truth != IGNORE), np.int64)
    slopes = np.zeros(values.shape, np.float32)
    constant = 0.0
    for index in np.flatnonzero(totals).tolist():
        _fill_keys(values, truth, index, keys)
        keys.sort()
        constant += _fill_slopes(keys, totals[index], slopes.reshape(-1))
    present = torch.tensor(np.count_nonzero(totals))
    return (
        torch.from_numpy(slopes).view(probabilities.shape),
        torch.tensor(constant).float(),
        present,
    )


@kernel
def _fill_keys(probabilities: np.ndarray, truth: np.ndarray, index: int, keys: np.ndarray) -> None:
    """Fill `keys` with the integers by which the Lovász loss sorts the pixels for class `index`.

    A pixel's error is the difference between its probability of that class and its 0 or 1 label.
    Sorting the keys puts the largest error first.

    A key packs 30 bits for the error, 32 bits for the probability's flat index, and one bit that
    marks the class's own pixels. Sorting these is several times faster than an argsort of the
    errors.
    """
    batch, classes, pixels = probabilities.shape
    count = 0
    for image in range(batch):
        start = (image * classes + index) * pixels
        for pixel in range(pixels):
            if truth[image, pixel] != IGNORE:
                is_member = np.int64(truth[image, pixel] == index)
                error = np.float32(abs(probabilities[image, index, pixel] - np.float32(is_member)))
                rank = ONE_AS_BITS - np.int64(error.view(np.int32))
                keys[count] = rank << 33 | (start + pixel) << 1 | is_member
                count += 1


@kernel
def _fill_slopes(sorted_keys: np.ndarray, members: int, slopes: np.ndarray) -> float:
    """Write one class's slopes, and return the sum of the weights of its own pixels."""
    intersection = union = members
    constant = 0.0
    for key in sorted_keys:
        place = key >> 1 & 0xFFFFFFFF
        if key & 1:
            intersection -= 1
            slopes[place] = -1 / union
            constant += 1 / union
            if not intersection:
                break  # the IoU is 0, so the remaining pixels weigh nothing
        else:
            slopes[place] = intersection / (union * (union + 1))
            union += 1
    return constant


def _slopes_in_one_sort(probabilities: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the same as `_slopes_class_by_class`, without reading any value back from the GPU.

    One sort handles all classes: a key is the class followed by the leading bits of the error.
    Ignored pixels get an error of 0, so they come last.
    """
    by_class = probabilities.transpose(0, 1)
    classes, pixels = len(by_class), labels.numel()
    rows = torch.arange(classes, dtype=torch.int32, device=labels.device)[:, None]
    truth = labels.flatten()
    is_member = truth == rows
    flat = by_class.flatten(1)
    errors = torch.where(is_member, 1 - flat, flat * (truth != IGNORE))
    totals = is_member.sum(1, keepdim=True, dtype=torch.int32)

    error_bits = 31 - (classes - 1).bit_length()
    keys = (ONE_AS_BITS - errors.view(torch.int32) >> 30 - error_bits) | rows << error_bits
    order = keys.flatten().argsort()
    members = is_member.flatten()[order]
    seen = members.cumsum(0, dtype=torch.int32).view_as(keys)
    missed = totals.cumsum(0, dtype=torch.int32) - seen
    union = (missed + torch.arange(1, pixels + 1, dtype=torch.int32, device=labels.device)).float()
    steps = torch.where(members.view_as(keys), -1, missed / (union - 1).clamp(min=1)) / union
    slopes = errors.new_empty(classes * pixels).scatter_(0, order, steps.flatten()).view_as(keys)
    slopes *= truth != IGNORE
    constant = -slopes.clamp(max=0).sum()
    return slopes.view(by_class.shape).transpose(0, 1), constant, (totals > 0).sum()
