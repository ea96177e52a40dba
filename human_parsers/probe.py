"""A short trial that catches a model whose answer is random, or depends on its batch."""

from collections.abc import Collection

import torch
from torch import Tensor

from human_parsers.models.adapter import TRAINING_MODE, Adapter
from human_parsers.models.outputs import are_probabilities
from human_parsers.parser import Parser
from manifests.support.errors import InputError, warn

# The mean change of the logits, as a share of their spread. Another kernel or order of summing
# stays far below these, and dropout or a batch's own statistics go far above.
FP32_TOLERANCE = 0.02
HALF_TOLERANCE = 0.08
CHANGED_IDS_TOLERANCE = 0.02


@torch.no_grad()
def probe(parser: Parser, image: Tensor, classes: Collection[int]) -> int | None:
    """Run an RGB uint8 image beside itself, and beside a very different one.

    `classes` has the counts that are expected. Gives the model's own, unless it gives class ids.
    """
    model = parser.model
    other = 255 - image.flip(0) // 4
    with model.computing():
        pair = _first_window(parser, torch.stack([image, other]))
        beside_other = model(pair, classes)[0]
        first, second = model(pair[[0, 0]], classes)
    if _differ(model, first, second):
        raise InputError(f"{model.title} gives two answers for one image. {TRAINING_MODE}")
    if _differ(model, first, beside_other):
        raise InputError(
            f"The answer of {model.title} depends on the other images in its batch. {TRAINING_MODE}"
        )
    return None if model.gives_ids else len(first)


@torch.no_grad()
def warn_of_unclear_scores(parser: Parser, image: Tensor) -> None:
    """Before its confidence is measured: a sigmoid for each class is no logit or distribution."""
    model = parser.model
    with model.computing():
        scores = model(_first_window(parser, image[None]))
    is_known = model.gives_shares or (model.form and model.form.kind != "logits")
    if not is_known and 0 <= scores.min() <= scores.max() <= 1 and not are_probabilities(scores):
        warn(
            f"The scores of {model.title} lie between 0 and 1, but do not add up to 1. Confidence "
            "takes them for logits. If they are not, make logits of them with a postprocess."
        )


def _first_window(parser: Parser, images: Tensor) -> Tensor:
    height, width = parser.preprocessing.window or (None, None)
    return parser.inputs([images])[..., :height, :width]


def _differ(model: Adapter, first: Tensor, second: Tensor) -> bool:
    if model.gives_ids:
        return bool((first != second).float().mean() > CHANGED_IDS_TOLERANCE)
    # Measured against the best class, so that an offset or a masked-out class hides nothing.
    spread = (first.amax(0) - first.median(0).values).mean() + first.flatten(1).std(1).median()
    tolerance = FP32_TOLERANCE if model.precision == "fp32" else HALF_TOLERANCE
    return bool((first - second).abs().mean() > tolerance * spread + 1e-6 * first.abs().median())
