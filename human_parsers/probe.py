"""A short trial that refuses a model whose answer for an image depends on anything else."""

from collections.abc import Collection

import torch
from torch import Tensor

from human_parsers.adaptation import NO_ADAPTATION
from human_parsers.models.adapter import TRAINING_MODE, Adapter
from human_parsers.models.outputs import are_probabilities
from human_parsers.parser import Parser
from manifests.support.errors import InputError, warn_about_scores

# Each tolerance is a mean change of the logits, as a fraction of their spread, in fp32 and in a
# lower precision. Another place in the batch may take another kernel, and so round otherwise.
OTHER_PLACE_TOLERANCES = 0.02, 0.08
SAME_PLACE_TOLERANCES = 2e-5, 2e-3


class Probe:
    """Runs one image several times, and refuses a model that does not answer alike.

    Args:
        parser: The model.
        image: RGB uint8 (height, width, 3), on the model's device.
        likely_classes: The class counts that are expected.
    """

    def __init__(self, parser: Parser, image: Tensor, likely_classes: Collection[int]) -> None:
        self._model = parser.model
        self._likely_classes = likely_classes
        self._images = torch.stack([image, 255 - image.flip(0) // 4])
        self._parser = parser

    def run(self) -> int | None:
        """Run the trial, and return the model's class count, unless it gives class ids."""
        model = self._model
        self._first, twin = self._answers([0, 0])
        if _differ(model, self._first, twin, OTHER_PLACE_TOLERANCES):
            raise InputError(
                f"{model.title} gives two answers for one image. {TRAINING_MODE} {NO_ADAPTATION}"
            )
        beside_another = self._answers([0, 1])[0]
        self.check_unchanged()
        if _differ(model, self._first, beside_another, SAME_PLACE_TOLERANCES):
            raise InputError(
                f"The answer of {model.title} depends on the other images in its batch. "
                f"{TRAINING_MODE} {NO_ADAPTATION}"
            )
        return None if model.gives_ids else len(self._first)

    def check_unchanged(self) -> None:
        """Refuse the model if it no longer gives the answer that it gave first."""
        if _differ(self._model, self._first, self._answers([0, 0])[0], SAME_PLACE_TOLERANCES):
            raise InputError(
                f"{self._model.title} gives two answers for one image, so it is random or its "
                f"state changes from call to call. {NO_ADAPTATION}"
            )

    @torch.no_grad()
    def _answers(self, places: list[int]) -> Tensor:
        """Return a copy of the output, since a model may write each answer into one tensor."""
        with self._model.computing():
            inputs = _first_window(self._parser, torch.stack([self._images[p] for p in places]))
            return self._model(inputs, self._likely_classes).clone()


@torch.no_grad()
def warn_of_unclear_scores(parser: Parser, image: Tensor) -> None:
    """Warn of outputs that look like one sigmoid for each class, before confidence is measured."""
    model = parser.model
    with model.computing():
        scores = model(_first_window(parser, image[None]))
    is_known = model.gives_shares or (model.form and model.form.kind != "logits")
    if not is_known and 0 <= scores.min() <= scores.max() <= 1 and not are_probabilities(scores):
        warn_about_scores(
            f"The scores of {model.title} lie between 0 and 1, but do not add up to 1. Confidence "
            "takes them for logits. If they are not, make logits of them with a postprocess."
        )


def _first_window(parser: Parser, images: Tensor) -> Tensor:
    height, width = parser.preprocessing.window or (None, None)
    return parser.inputs([images])[..., :height, :width]


def _differ(model: Adapter, first: Tensor, second: Tensor, tolerances: tuple[float, float]) -> bool:
    tolerance = tolerances[model.precision != "fp32"]
    if model.gives_ids:  # then the tolerance is a fraction of the pixels
        return bool((first != second).float().mean() > tolerance)
    # Measured against the best class, so that an offset or a masked-out class hides nothing.
    spread = (first.amax(0) - first.median(0).values).mean() + first.flatten(1).std(1).median()
    return bool((first - second).abs().mean() > tolerance * spread + 1e-6 * first.abs().median())
