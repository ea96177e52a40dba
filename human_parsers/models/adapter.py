"""The `Adapter` base class, which gives every model format the same calling interface."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from human_parsers.adaptation.methods import Adaptation
from human_parsers.models.cards import Card
from human_parsers.models.outputs import (
    LEAST_PROBABILITY,
    OutputForm,
    are_probabilities,
    pick_output,
)
from human_parsers.runtime.devices import computing_on, device_name, is_device_error
from human_parsers.transforms.preprocessing import Preprocessing
from human_parsers.weights.downloads import how_to_log_in
from human_parsers.zoo import ModelEntry
from manifests.support.console import note
from manifests.support.errors import InputError
from manifests.support.user_code import attributing_errors, load_function

RAW_PIXELS = {"pixel_range": 255, "mean": (0, 0, 0), "std": (1, 1, 1)}
TRAINING_MODE = "If the model is in training mode, call .eval() before you trace or export it."


class UntrainableError(InputError):
    """An error for a model that can be run, but whose weights cannot be trained or adapted."""


class Adapter(ABC):
    """A loaded model of any format, which is called on a normalised batch and returns scores.

    A subclass opens one model format, sets the attributes that the file states, and implements
    `_forward`.
    """

    classes: int | None = None
    class_names: tuple[str, ...] | None = None
    parameters: int | None = None  # the network's parameter count, if known
    weights_key: str | None = None
    entry: ModelEntry | None = None  # the zoo's entry, if the model was loaded by name
    card: Card | None = None  # the stored description, if this project wrote the model's file
    stays_trainable = False  # whether the network must stay trainable, with no batch norm folding
    adaptation: Adaptation | None = None
    weights_sha256: str | None = None  # a hash of weights that `sha256` does not cover
    is_compiled = False
    needs_probe = True  # whether a trial run must check for randomness and batch dependence
    resizes_once = False  # whether scores are always resized straight to the image size
    gives_unnormalised_probabilities = (
        False  # whether the scores are unnormalised probabilities, as Mask2Former's are
    )
    # The input that the model accepts.
    fixed_batch: int | None = None
    input_dtype = torch.float32
    takes_channels_last = False

    def __init__(self, title: str, sha256: str | None) -> None:
        self.title = title
        self.sha256 = sha256
        self.stated_preprocessing: dict[str, Any] = {}  # the settings that the model's file states
        self.code: dict[str, str] = {}  # the hash of each user's code file that the model runs
        self.warnings: list[str] = []  # warnings from loading that may affect the scores
        self.form: OutputForm | None = None  # known after the first call

    def __str__(self) -> str:
        classes = f", {self.classes} classes" if self.classes else ""
        return f"{self.title}{classes}; {self.preprocessing}"

    @property
    def gives_ids(self) -> bool:
        """Tell whether the model outputs class ids instead of scores. It is False until a call."""
        return self.form is not None and self.form.kind == "class ids"

    @property
    def is_identified(self) -> bool:
        """Tell whether the model's hash covers everything that determines its predictions."""
        return self.sha256 is not None

    @property
    def device_name(self) -> str:
        """Return a readable name for the device on which the model runs."""
        return device_name(self.device)

    def take_card(self, card: Card) -> None:
        """Adopt the class names and preprocessing from a card, the description in a model file."""
        self.card = card
        self.class_names = card.class_names or self.class_names
        self.stated_preprocessing |= card.preprocessing.model_dump()

    def preprocessing_with(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Return the preprocessing settings from the model's file, overridden by the user's.

        Raise `InputError` if neither says how the model's input is made.
        """
        stated = dict(self.stated_preprocessing)
        if given.get("resize") == "processor":
            raise InputError(
                f"{self.title} has no image processor, so resize cannot be 'processor'. Choose "
                "another value for resize."
            )
        if given.get("postprocess"):
            stated.pop("output", None)  # the postprocess receives the network's complete output
        if not given and not stated.keys() & {"resize", "channels", "mean"}:
            raise InputError(
                f"{self.title} does not say how its input is made. Give resize, size, channels, "
                "mean and std, as in its training, with --preprocessing FILE or --set KEY=VALUE. "
                "docs/reference/preprocessing.md has every key."
            )
        return stated | dict(given)

    def prepare(
        self, settings: Preprocessing, device: torch.device, precision: str, *, compile: bool
    ) -> None:
        """Set the preprocessing, device and precision, so that the model is ready to be called.

        Raise `InputError` for an option that the model does not support.
        """
        raw = settings.model_dump(include=set(RAW_PIXELS)) == RAW_PIXELS
        if self.input_dtype == torch.uint8 and not raw:
            raise InputError(
                f"{self.title} takes uint8 pixels, and normalises them itself: leave out "
                "pixel_range, mean and std."
            )
        self.device = device
        self.precision = precision
        self.preprocessing = settings
        self._postprocess: Callable[[Any], Any] | None = None
        if settings.postprocess:
            self._postprocess = load_function(settings.postprocess)

    def for_classes(self, counts: Sequence[int]) -> Self:
        """Return the adapter to use on a dataset with the given numbers of classes.

        `counts` has the number of scored classes and then, for a merged label set, the number of
        classes in the label files. Only a model with outputs for several datasets returns a
        different adapter; any other model returns itself.
        """
        return self

    @property
    def route_to_logits(self) -> tuple[int | str, ...]:
        """Return the indices and keys that locate the logits in the (postprocessed) output."""
        return self.preprocessing.output

    def computing(self) -> AbstractContextManager[None]:
        """Return a context manager that applies torch's backend settings for running the model."""
        return computing_on(self.device, fixed_shapes=self.preprocessing.has_one_size)

    def input_size(self, height: int, width: int) -> tuple[int, int]:
        """Return the (height, width) of the network's input for an image of the given size."""
        return self.preprocessing.input_size(height, width)

    @property
    def plain_preprocessing(self) -> Preprocessing:
        """Return the preprocessing settings in a form that needs no Hugging Face processor.

        Such a processor is replaced by the most similar built-in resize.
        """
        return self.preprocessing

    def own_inputs(self, images: Tensor) -> Tensor | None:
        """Return the network's input batch if the model preprocesses images itself, or else None.

        `images` is RGB (image, height, width, 3).
        """
        return None

    def probabilities(self, scores: Tensor, resize: Callable[[Tensor], Tensor]) -> Tensor:
        """Resize the model's scores (image, class, height, width), and convert to probabilities.

        Logits go through a softmax. Scores that are already probabilities are only renormalised.
        """
        assert self.form is not None
        enlarged = resize(scores)
        shares = enlarged / enlarged.sum(1, keepdim=True).clamp(min=LEAST_PROBABILITY)
        if self.gives_unnormalised_probabilities:
            return shares
        return torch.where(are_probabilities(scores), shares, self.form.logits(enlarged).softmax(1))

    def as_logits(self, scores: Tensor) -> Tensor:
        """Convert the model's scores to logits. Scores that are already logits are unchanged."""
        assert self.form is not None
        logs = scores.clamp(min=LEAST_PROBABILITY).log()
        if self.gives_unnormalised_probabilities:
            return logs
        return torch.where(are_probabilities(scores), logs, self.form.logits(scores))

    def is_linear(self, scores: Tensor) -> Tensor:
        """Tell, for each image, whether its scores are linear in probability, unlike logits.

        Averaging such scores is the same as averaging probabilities.
        """
        assert self.form is not None
        is_always = self.gives_unnormalised_probabilities or self.form.kind == "one probability"
        return are_probabilities(scores) | is_always

    def invalid_output_error(self) -> InputError:
        """Return the error to raise when the model gave NaN, infinity or an invalid class id."""
        if self.gives_ids:
            return InputError(
                "The model gave class ids outside the benchmark's classes. If it was trained on "
                "other classes, add a class_map to its preprocessing."
            )
        if self.form and self.form.kind == "one probability":
            return InputError(
                "The model's single output channel is NaN, or is a probability for some images "
                "but not for others. Convert it to two logits with a postprocess function."
            )
        hint = "Check its weights." if self.precision == "fp32" else "Try --precision fp32."
        return InputError(f"The model gave NaN or infinite logits. {hint}")

    def require_logits(self, option: str) -> None:
        """Raise `InputError` if the model outputs class ids. `option` names what needs logits."""
        if self.gives_ids:
            raise InputError(f"{option} needs logits, and {self.title} gives class ids.")

    def require_trainable(self, purpose: str) -> None:
        """Raise `UntrainableError` if the model's weights cannot be changed.

        `purpose` names the task that would change them, such as "Fine-tuning", for the message.
        """
        raise UntrainableError(
            f"{purpose} needs a torch model, and an {self.title} file can only be run. Give the "
            "model that it was exported from."
        )

    def require_any_size(self) -> None:  # noqa: B027
        """Raise `InputError` if the model resizes its own input, which undoes test-time scales."""

    def require_gradients(self) -> None:
        """Raise `InputError` if the model cannot give the input gradients that an attack needs."""
        self.require_logits("An attack")
        if not self.input_dtype.is_floating_point:
            raise InputError(
                f"An attack needs gradients, but {self.title} takes integer inputs, which have "
                "none."
            )

    def __call__(self, inputs: Tensor, classes: Collection[int] = ()) -> Tensor:
        """Run the model on a normalised batch, and return float (batch, class, height, width).

        A model that predicts class ids gives one channel of ids. `classes` has the likely class
        counts, which help to find the class axis of the output.
        """
        count = self.fixed_batch or len(inputs)
        if len(inputs) == count:
            return self._scores_of_batch(inputs, classes)
        padded = torch.cat([inputs, inputs.new_zeros(-len(inputs) % count, *inputs.shape[1:])])
        parts = [self._scores_of_batch(part, classes) for part in padded.split(count)]
        return torch.cat(parts)[: len(inputs)]

    def picked_output(self, inputs: Tensor) -> Tensor:
        """Run the network and any postprocess, and return the output tensor in its own layout."""
        output = self._guarded_forward(inputs)
        if self._postprocess:
            with attributing_errors(str(self.preprocessing.postprocess)):
                output = self._postprocess(output)
        return pick_output(output, self.route_to_logits)

    def _scores_of_batch(self, inputs: Tensor, classes: Collection[int]) -> Tensor:
        output = self.picked_output(inputs)
        if len(output) != len(inputs):
            raise InputError(
                f"{self.title} gave an output of shape {[*output.shape]} for a batch of "
                f"{len(inputs)}. The first axis of its output must be the batch."
            )
        if self.form is None:
            is_last = self.takes_channels_last and not self._postprocess
            likely = classes or [self.classes or 0]
            self.form = OutputForm.of(output, inputs.shape[2:], likely, is_last)
            if self.form.kind != "logits":
                note(f"The output of {self.title} is read as {self.form.kind} for each pixel.")
        return self.form.standard(output)

    def _guarded_forward(self, inputs: Tensor) -> Any:
        try:
            return self._forward(inputs)
        except Exception as error:  # each model format raises its own exception types
            if isinstance(error, InputError) or is_device_error(error):
                raise
            cause = "".join(str(error).strip().splitlines()[-1:])
            dtype = str(self.input_dtype).removeprefix("torch.")
            raise InputError(
                f"{self.title} failed on a {dtype} input of shape {[*inputs.shape]}; check its "
                f"size and any scales. {type(error).__name__}: {cause}"
            ) from error

    def _as_model_input(self, inputs: Tensor) -> Tensor:
        """Convert a batch to the layout and dtype that the model accepts."""
        if not self.input_dtype.is_floating_point:
            inputs = inputs.round().clamp(0, 255)
        arranged = inputs.permute(0, 2, 3, 1) if self.takes_channels_last else inputs
        return arranged.to(self.input_dtype).contiguous()

    def _take_signature(self, shape: list[Any], dtype: torch.dtype) -> None:
        """Record the input shape and dtype that a file declares. A non-`int` axis is dynamic."""
        if len(shape) != 4:
            raise InputError(
                f"{self.title} takes an input of shape {shape}, but a parser takes a batch of "
                "images, which has four axes."
            )
        sides = [side if isinstance(side, int) else None for side in shape]
        self.fixed_batch = sides[0]
        self.takes_channels_last = sides[3] == 3 != sides[1]
        self.input_dtype = dtype
        if dtype == torch.uint8:
            self.stated_preprocessing |= RAW_PIXELS

    def _own_precision(self) -> str | None:
        return {torch.float16: "fp16", torch.bfloat16: "bf16"}.get(self.input_dtype)

    @abstractmethod
    def _forward(self, inputs: Tensor) -> Any:
        """Return the network's raw output for normalised float32 (batch, 3, height, width)."""


def unreadable(path: str | Path, kind: str, error: Exception) -> InputError:
    """Return the error for a file that failed to load as `kind`, quoting the original error."""
    cause = "".join(str(error).strip().splitlines()[:1]) or type(error).__name__
    return InputError(f"{path} cannot be loaded as {kind}: {cause}{how_to_log_in(error)}")
