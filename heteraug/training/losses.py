"""The loss functions for training parsers.

Logits are (batch, class, height, width), and labels are (batch, height, width). Every loss is 0,
not NaN, for a batch whose pixels are all ignored.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from heteraug.recipe import Loss
from heteraug.training.lovasz import lovasz_softmax
from human_parsers.networks import FINAL_OUTPUT
from human_parsers.networks.blocks import resized
from manifests.sources.datasets import IGNORE

MIN_FRACTION = 1e-4  # a floor on a class's fraction of the batch, to cap its distillation weight
# Each pair of slices selects the pixels to mark as edges, and the neighbours to compare them with.
_ALL, _HEAD, _TAIL = slice(None), slice(None, -1), slice(1, None)
NEIGHBOURS = (
    ((_TAIL, _ALL), (_HEAD, _ALL)),
    ((_ALL, _HEAD), (_ALL, _TAIL)),
    ((_HEAD, _HEAD), (_TAIL, _TAIL)),
    ((_HEAD, _TAIL), (_TAIL, _HEAD)),
)


class SelfCorrection(NamedTuple):
    """The weight-averaged model's logits by head, which refine the labels in self-correction.

    `cycles` is the number of self-correction cycles that have been completed.
    """

    heads: Mapping[str, Tensor]
    cycles: int


class Term(NamedTuple):
    """One term of the training loss: its unweighted scalar value, and its weight in the total."""

    weight: float
    value: Tensor


def edge_target(labels: Tensor) -> Tensor:
    """Return a map (batch, height, width) that is 1 at class boundaries and 0 elsewhere.

    A pixel is on a boundary if its label differs from a neighbour's and neither is ignored. The
    boundaries are then dilated by 3×3.
    """
    edges = torch.zeros_like(labels, dtype=torch.bool)
    for here, there in NEIGHBOURS:
        own, other = labels[:, *here], labels[:, *there]
        edges[:, *here] |= (own != other) & (own != IGNORE) & (other != IGNORE)
    return functional.max_pool2d(edges.float(), 3, 1, 1).long()


def cross_entropy(logits: Tensor, labels: Tensor, *, count_ignored: bool = False) -> Tensor:
    """Return the mean cross-entropy over the pixels that are not ignored.

    With `count_ignored`, the same sum is divided by the number of all pixels instead.
    """
    total = functional.cross_entropy(logits, labels, ignore_index=IGNORE, reduction="sum")
    return total / (labels.numel() if count_ignored else (labels != IGNORE).sum().clamp(min=1))


def balanced_cross_entropy(logits: Tensor, edges: Tensor) -> Tensor:
    """Return the cross-entropy of edge predictions, with edges and non-edges weighted equally.

    An edge pixel's weight is the fraction of non-edge pixels in the batch, and vice versa.
    """
    share = edges.float().mean()
    weights = torch.where(edges == 1, 1 - share, share)
    losses = functional.cross_entropy(logits, edges, reduction="none")
    return (weights * losses).sum() / weights.sum().clamp(min=1e-12)


def consistency(views: Sequence[Tensor], labels: Tensor) -> Tensor:
    """Return AugMix's consistency loss between the logits of several views of the same images.

    It is the KL divergence of each view's probabilities from their mean, averaged over the views
    and over the pixels that are not ignored.
    """
    logs = torch.stack([logits.log_softmax(1) for logits in views])
    mean = logs.logsumexp(0) - math.log(len(views))
    kept = labels != IGNORE
    return ((logs.exp() * (logs - mean)).sum(2).mean(0) * kept).sum() / kept.sum().clamp(min=1)


def distillation(logits: Tensor, targets: Tensor, labels: Tensor, balance: float) -> Tensor:
    """Return the weighted cross-entropy against a teacher's probabilities, skipping ignored pixels.

    A pixel's weight is f ** −balance, where f is the fraction of the batch that has the same most
    likely class under the teacher. Otherwise the background would outweigh small parts. Weighting
    the classes within a pixel instead would move every boundary in favour of the rarer class.
    """
    is_kept = labels != IGNORE
    likeliest = targets.max(1).indices
    totals = targets.new_zeros(targets.shape[1]).index_add_(
        0, likeliest.flatten(), is_kept.flatten().float()
    )
    shares = (totals / totals.sum().clamp(min=1)).clamp(min=MIN_FRACTION)
    weights = (shares**-balance)[likeliest] * is_kept
    losses = -(targets * logits.log_softmax(1)).sum(1)
    return (weights * losses).sum() / weights.sum().clamp(min=1)


def refined_divergence(
    logits: Tensor, teacher: Tensor, labels: Tensor, kept: Tensor, cycles: int
) -> Tensor:
    """Return the self-correction loss: the KL divergence from labels refined by a teacher.

    The target is softmax((cycles × teacher logits + one-hot label) / (cycles + 1)). The divergence
    is averaged over the classes and over the pixels where `kept` is true.
    """
    classes = logits.shape[1]
    one_hot = labels[:, None] == torch.arange(classes, device=labels.device).view(-1, 1, 1)
    target = ((cycles * teacher + one_hot) / (cycles + 1)).softmax(1)
    divergence = functional.kl_div(logits.log_softmax(1), target, reduction="none").sum(1)
    return (divergence * kept).sum() / (classes * kept.sum()).clamp(min=1)


def loss_terms(
    heads: Mapping[str, Tensor],
    labels: Tensor,
    loss: Loss,
    *,
    align_corners: bool,
    correction: SelfCorrection | None = None,
) -> dict[str, Term]:
    """Return the supervised loss terms of the network's heads, by name, each with its weight.

    The logits are first resized to the labels' size. With a `correction`, the self-correction loss
    replaces cross-entropy.
    """

    def full(maps: Tensor) -> Tensor:
        return resized(maps.float().contiguous(), labels.shape[1:], align_corners)

    terms = {}
    kept = labels != IGNORE
    teacher = full(correction.heads[FINAL_OUTPUT]) if correction else None
    for head, weight in {
        FINAL_OUTPUT: 1.0,
        "decoder": loss.decoder,
        "auxiliary": loss.auxiliary,
    }.items():
        if not weight:
            continue
        logits = full(heads[head])
        if loss.lovasz:
            terms[f"lovasz_{head}"] = Term(weight * loss.lovasz, lovasz_softmax(logits, labels))
        if correction and teacher is not None:
            name, value = "kl", refined_divergence(logits, teacher, labels, kept, correction.cycles)
        else:
            name, value = "ce", cross_entropy(logits, labels, count_ignored=loss.count_ignored)
        terms[f"{name}_{head}"] = Term(weight * (1 - loss.lovasz), value)
    if loss.edge:
        logits = full(heads["edge"])
        edges = edge_target(labels)
        if correction:
            value = refined_divergence(
                logits, full(correction.heads["edge"]), edges, kept, correction.cycles
            )
            terms["kl_edge"] = Term(loss.edge, value)
        else:
            terms["ce_edge"] = Term(loss.edge, balanced_cross_entropy(logits, edges))
    return terms
