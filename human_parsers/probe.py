"""The probe: a short trial run that checks a model before it is scored.

It refuses a model that is random, keeps state between calls, or lets the images of a batch affect
each other. Before an attack, it also checks the model's gradients.
"""

import math
from collections.abc import Collection

import torch
from torch import Tensor

from human_parsers.adaptation import NO_ADAPTATION
from human_parsers.models.adapter import TRAINING_MODE, Adapter
from human_parsers.models.outputs import are_probabilities
from human_parsers.parser import Parser
from manifests.support.errors import InputError, warn_about_scores

# A tolerance is the allowed mean change of the logits, as a fraction of their spread. Each pair has
# the value for fp32 and then the value for lower precisions. Another position in the batch gets
# more tolerance, because it may use another kernel and so round differently.
OTHER_POSITION_TOLERANCES = 0.02, 0.08
SAME_POSITION_TOLERANCES = 2e-5, 2e-3
WARM_UP_CALLS = 3  # on a GPU, TorchScript fuses operations only after its first calls
# The gradient is tested on input changes of several sizes, because rounding distorts small changes
# and curvature distorts large ones. For at least one size, the gradient must explain
# `LEAST_EXPLAINED_FRACTION` of the change in the output.
TRIAL_CHANGES = (0.001, 0.01, 0.1)
LEAST_EXPLAINED_FRACTION = 0.25
NO_GRADIENT = (
    "An attack needs the gradient at the model's input, but this model's gradient is missing, "
    "zero or incomplete. The model may round or detach its input, run a part under "
    "torch.no_grad(), or give logits so large that the loss is flat. An attack would fail and "
    "make the model look robust, so it is refused."
)


class Probe:
    """A trial that runs one image several times, and refuses a model whose output varies.

    Args:
        parser: The model to check.
        image: An RGB uint8 image (height, width, 3), on the model's device.
        likely_classes: The class counts that the model is expected to have.
    """

    def __init__(self, parser: Parser, image: Tensor, likely_classes: Collection[int]) -> None:
        self._model = parser.model
        self._likely_classes = likely_classes
        # The trial image gets a lower contrast, so that its neighbour in the batch differs from it
        # in mean, spread, minimum and maximum.
        neighbour = 255 - image.flip(0) // 4
        neighbour[: len(image) // 4] = 0
        neighbour[-1] = 255
        self._images = torch.stack([32 + image // 2, neighbour])
        self._parser = parser

    def run(self) -> int | None:
        """Check that the model is deterministic and independent of the rest of its batch.

        Return the model's number of classes, or None if it outputs class ids instead of scores.
        """
        model = self._model
        for _ in range(0 if model.device.type == "cpu" else WARM_UP_CALLS):
            self._outputs([0, 0])
        self._first, twin = self._outputs([0, 0])
        if _differ(model, self._first, twin, OTHER_POSITION_TOLERANCES):
            raise InputError(
                f"{model.title} gives two answers for one image: two copies of it in one batch got "
                f"different outputs. {TRAINING_MODE} {NO_ADAPTATION}"
            )
        beside_another = self._outputs([0, 1])[0]
        self.check_unchanged()
        if _differ(model, self._first, beside_another, SAME_POSITION_TOLERANCES):
            raise InputError(
                f"The output of {model.title} for one image depends on the other images in its "
                f"batch. {TRAINING_MODE} {NO_ADAPTATION}"
            )
        return None if model.gives_ids else len(self._first)

    def check_unchanged(self) -> None:
        """Raise `InputError` if the model's output for the trial image has changed since `run`."""
        if _differ(self._model, self._first, self._outputs([0, 0])[0], SAME_POSITION_TOLERANCES):
            raise InputError(
                f"{self._model.title} gives two answers for one image, so it is random or its "
                f"state changes from call to call. {NO_ADAPTATION}"
            )

    def check_gradients(self) -> None:
        """Raise `InputError` if the model's input gradient is missing or too wrong for an attack.

        The gradient is compared with the actual change in the output after a small input change.
        """
        with self._model.computing():
            with torch.no_grad():
                image, other = first_window(self._parser, self._images.clone()).split(1)
            # This puts the pixels between integer levels, as an attack's pixels are.
            image = image.lerp(other, 1 / math.pi)
            changes = (fraction * (other - image) for fraction in TRIAL_CHANGES)
            # A NaN, as from a model that ignores its input, is left to the attack's own checks.
            if all(self._explained(image, c) < LEAST_EXPLAINED_FRACTION for c in changes):
                raise InputError(NO_GRADIENT)

    def _explained(self, inputs: Tensor, change: Tensor) -> float:
        """Return the fraction of the output's change that the midpoint's gradient predicts."""
        with torch.no_grad():
            before = self._model(inputs).clone()
            actual = self._model(inputs + change) - before
        halfway = (inputs + change / 2).requires_grad_()
        with torch.enable_grad():
            output = self._model(halfway)
        if not output.requires_grad:
            return 0
        size = actual.abs().max()  # dividing by this keeps the gradient from underflowing in fp16
        (gradient,) = torch.autograd.grad(output, halfway, actual / size, allow_unused=True)
        if gradient is None:
            return 0
        return float((gradient * change).sum() * size / actual.square().sum())

    @torch.no_grad()
    def _outputs(self, indices: list[int]) -> Tensor:
        """Run the trial images with these indices as one batch, and return a copy of the output.

        The copy is needed because a model may reuse one output tensor for every call.
        """
        with self._model.computing():
            inputs = first_window(self._parser, torch.stack([self._images[p] for p in indices]))
            return self._model(inputs, self._likely_classes).clone()


@torch.no_grad()
def warn_of_unclear_scores(parser: Parser, image: Tensor) -> None:
    """Warn if a model's scores look like per-class sigmoids instead of logits or a softmax.

    Confidence measures would wrongly treat such scores as logits.
    """
    model = parser.model
    with model.computing():
        scores = model(first_window(parser, image[None]))
    is_known = model.gives_unnormalised_probabilities or (
        model.form and model.form.kind != "logits"
    )
    if not is_known and 0 <= scores.min() <= scores.max() <= 1 and not are_probabilities(scores):
        warn_about_scores(
            f"The scores of {model.title} lie between 0 and 1, but do not add up to 1. They are "
            "treated as logits when confidence is measured. If they are not logits, convert them "
            "with a postprocess function."
        )


def first_window(parser: Parser, images: Tensor) -> Tensor:
    """Return the network's input for a batch of images, cropped to the first sliding window.

    The input is not cropped if the model uses no sliding window.
    """
    height, width = parser.preprocessing.window or (None, None)
    return parser.inputs([images])[..., :height, :width]


def _differ(model: Adapter, first: Tensor, second: Tensor, tolerances: tuple[float, float]) -> bool:
    tolerance = tolerances[model.precision != "fp32"]
    if model.gives_ids:  # then the tolerance is a fraction of the pixels
        return bool((first != second).float().mean() > tolerance)
    # The spread is measured from the top class to the median class, so that a constant offset or a
    # masked-out class cannot inflate it and hide a difference.
    spread = (first.amax(0) - first.median(0).values).mean() + first.flatten(1).std(1).median()
    return bool((first - second).abs().mean() > tolerance * spread + 1e-6 * first.abs().median())
