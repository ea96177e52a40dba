"""A short trial that refuses a model whose answer for an image depends on anything else."""

import math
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
WARM_UP_CALLS = 3  # on a GPU, TorchScript fuses operations only after its first calls
# The gradient is tried on changes of several sizes: rounding spoils the small ones, and curvature
# the large ones. For one of them, it must explain this fraction of the change in the output.
TRIAL_CHANGES = (0.001, 0.01, 0.1)
LEAST_EXPLAINED_FRACTION = 0.25
NO_GRADIENT = (
    "An attack needs the gradient at the model's input, and this model's is missing, 0 or "
    "incomplete. It may round or detach its input, run a part under torch.no_grad(), or give "
    "logits so large that the loss is flat. Its score under attack would only look like robustness."
)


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
        # The neighbour has another mean, spread, minimum and maximum than the dulled image.
        neighbour = 255 - image.flip(0) // 4
        neighbour[: len(image) // 4] = 0
        neighbour[-1] = 255
        self._images = torch.stack([32 + image // 2, neighbour])
        self._parser = parser

    def run(self) -> int | None:
        """Run the trial, and return the model's class count, unless it gives class ids."""
        model = self._model
        for _ in range(0 if model.device.type == "cpu" else WARM_UP_CALLS):
            self._answers([0, 0])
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

    def check_gradients(self) -> None:
        """Refuse a model whose gradient explains little of how its output follows its input."""
        with self._model.computing():
            with torch.no_grad():
                image, other = first_window(self._parser, self._images.clone()).split(1)
            image = image.lerp(
                other, 1 / math.pi
            )  # between whole levels, as an attack's pixels are
            changes = (fraction * (other - image) for fraction in TRIAL_CHANGES)
            # A NaN, as from a model that ignores its input, is left to the attack's own checks.
            if all(self._explained(image, c) < LEAST_EXPLAINED_FRACTION for c in changes):
                raise InputError(NO_GRADIENT)

    def _explained(self, inputs: Tensor, change: Tensor) -> float:
        """Return the part of the output's change that the gradient halfway along predicts."""
        with torch.no_grad():
            before = self._model(inputs).clone()
            actual = self._model(inputs + change) - before
        halfway = (inputs + change / 2).requires_grad_()
        with torch.enable_grad():
            output = self._model(halfway)
        if not output.requires_grad:
            return 0
        size = actual.abs().max()  # scaled to 1, the gradient does not vanish in fp16
        (gradient,) = torch.autograd.grad(output, halfway, actual / size, allow_unused=True)
        if gradient is None:
            return 0
        return float((gradient * change).sum() * size / actual.square().sum())

    @torch.no_grad()
    def _answers(self, places: list[int]) -> Tensor:
        """Return a copy of the output, since a model may write each answer into one tensor."""
        with self._model.computing():
            inputs = first_window(self._parser, torch.stack([self._images[p] for p in places]))
            return self._model(inputs, self._likely_classes).clone()


@torch.no_grad()
def warn_of_unclear_scores(parser: Parser, image: Tensor) -> None:
    """Warn of outputs that look like one sigmoid for each class, before confidence is measured."""
    model = parser.model
    with model.computing():
        scores = model(first_window(parser, image[None]))
    is_known = model.gives_shares or (model.form and model.form.kind != "logits")
    if not is_known and 0 <= scores.min() <= scores.max() <= 1 and not are_probabilities(scores):
        warn_about_scores(
            f"The scores of {model.title} lie between 0 and 1, but do not add up to 1. Confidence "
            "takes them for logits. If they are not, make logits of them with a postprocess."
        )


def first_window(parser: Parser, images: Tensor) -> Tensor:
    """Return the network's input for some images, cropped to one window if the model slides one."""
    height, width = parser.preprocessing.window or (None, None)
    return parser.inputs([images])[..., :height, :width]


def _differ(model: Adapter, first: Tensor, second: Tensor, tolerances: tuple[float, float]) -> bool:
    tolerance = tolerances[model.precision != "fp32"]
    if model.gives_ids:  # then the tolerance is a fraction of the pixels
        return bool((first != second).float().mean() > tolerance)
    # Measured against the best class, so that an offset or a masked-out class hides nothing.
    spread = (first.amax(0) - first.median(0).values).mean() + first.flatten(1).std(1).median()
    return bool((first - second).abs().mean() > tolerance * spread + 1e-6 * first.abs().median())
