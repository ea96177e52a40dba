"""What every kind of model is to the rest: one call, from a normalised batch to logits."""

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
TRAINING_MODE = "If it is in training mode, call .eval() before you trace or export it."


class UntrainableError(InputError):
    """The model can be run, but its weights cannot be changed."""


class Adapter(ABC):
    """A subclass opens its kind of file, fills in what that says, and supplies `_forward`."""

    classes: int | None = None
    class_names: tuple[str, ...] | None = None
    parameters: int | None = None  # how many the network has, if that can be told
    weights_key: str | None = None
    entry: ModelEntry | None = None  # if it was loaded by name
    card: Card | None = None  # if we trained or exported it
    keeps_network = False  # whether the network must stay as it was trained, and not be folded
    adaptation: Adaptation | None = None
    weights_sha256: str | None = None  # of weights that `sha256`, a file's hash, does not cover
    is_compiled = False
    needs_probe = True  # whether it might be random, or depend on its batch
    resizes_once = False  # whether its scores go straight to the image's size, whatever the resize
    gives_shares = False  # whether its scores are probabilities but for their sum
    # Its signature.
    fixed_batch: int | None = None
    input_dtype = torch.float32
    takes_channels_last = False

    def __init__(self, title: str, sha256: str | None) -> None:
        self.title = title
        self.sha256 = sha256
        self.stated_preprocessing: dict[str, Any] = {}  # the keys that its file gives
        self.code: dict[str, str] = {}  # the hash of each file of the user's that it runs
        self.warnings: list[str] = []  # those of its loading that bear on its scores
        self.form: OutputForm | None = None  # known after the first call

    def __str__(self) -> str:
        classes = f", {self.classes} classes" if self.classes else ""
        return f"{self.title}{classes}; {self.preprocessing}"

    @property
    def gives_ids(self) -> bool:
        """Whether its output is class ids, and not scores."""
        return self.form is not None and self.form.kind == "class ids"

    @property
    def is_identified(self) -> bool:
        """Whether its hash covers all that it does."""
        return self.sha256 is not None

    @property
    def device_name(self) -> str:
        return device_name(self.device)

    def take_card(self, card: Card) -> None:
        """Take the classes and the preprocessing that one of our own files states."""
        self.card = card
        self.class_names = card.class_names or self.class_names
        self.stated_preprocessing |= card.preprocessing.model_dump()

    def preprocessing_with(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """What its file states, under what the user gives."""
        stated = dict(self.stated_preprocessing)
        if given.get("resize") == "processor":
            raise InputError(f"{self.title} has no image processor. Choose another resize.")
        if given.get("postprocess"):
            stated.pop("output", None)  # it gets the whole output
        if not given and not stated.keys() & {"resize", "channels", "mean"}:
            raise InputError(
                f"{self.title} does not say how its input is made. Give resize, size, channels, "
                "mean and std, as in its training, with --preprocessing FILE or --set KEY=VALUE. "
                "docs/checkpoints.md has every key."
            )
        return stated | dict(given)

    def prepare(
        self, settings: Preprocessing, device: torch.device, precision: str, *, compile: bool
    ) -> None:
        """Get ready to be called, or refuse an option."""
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
        """Return the model as it should run on a dataset with these numbers of classes.

        `counts` has the number that is scored and then, on a merged label set, the number that the
        labels store. Only a model with outputs for several datasets returns another than itself.
        """
        return self

    @property
    def route_to_logits(self) -> tuple[int | str, ...]:
        """The indices and keys that lead from its output, after any postprocess, to the logits."""
        return self.preprocessing.output

    def computing(self) -> AbstractContextManager[None]:
        return computing_on(self.device, fixed_shapes=self.preprocessing.has_one_size)

    def input_size(self, height: int, width: int) -> tuple[int, int]:
        """Of the network's input, for an image of this size."""
        return self.preprocessing.input_size(height, width)

    @property
    def plain_preprocessing(self) -> Preprocessing:
        """The preprocessing, with a Hugging Face processor replaced by our most similar resize."""
        return self.preprocessing

    def own_inputs(self, images: Tensor) -> Tensor | None:
        """The network's batch for RGB (image, height, width, 3), if the model makes that itself."""
        return None

    def probabilities(self, scores: Tensor, resize: Callable[[Tensor], Tensor]) -> Tensor:
        """From its scores (image, class, height, width), which may be probabilities already."""
        assert self.form is not None
        enlarged = resize(scores)
        shares = enlarged / enlarged.sum(1, keepdim=True).clamp(min=LEAST_PROBABILITY)
        if self.gives_shares:
            return shares
        return torch.where(are_probabilities(scores), shares, self.form.logits(enlarged).softmax(1))

    def as_logits(self, scores: Tensor) -> Tensor:
        """Logits stay as they are."""
        assert self.form is not None
        logs = scores.clamp(min=LEAST_PROBABILITY).log()
        if self.gives_shares:
            return logs
        return torch.where(are_probabilities(scores), logs, self.form.logits(scores))

    def is_linear(self, scores: Tensor) -> Tensor:
        """For each image, whether a mean of such scores is a mean of probabilities."""
        assert self.form is not None
        is_always = self.gives_shares or self.form.kind == "one probability"
        return are_probabilities(scores) | is_always

    def invalid_output_error(self) -> InputError:
        """What to say of a prediction that was not sound."""
        if self.gives_ids:
            return InputError("The model gave class ids outside the benchmark's classes.")
        if self.form and self.form.kind == "one probability":
            return InputError(
                "The model's one channel is NaN, or is a probability for some images and not for "
                "others. Turn it into two logits with a postprocess."
            )
        hint = "Check its weights." if self.precision == "fp32" else "Try --precision fp32."
        return InputError(f"The model gave NaN or infinite logits. {hint}")

    def require_logits(self, option: str) -> None:
        if self.gives_ids:
            raise InputError(f"{option} needs logits, and {self.title} gives class ids.")

    def require_trainable(self, purpose: str) -> None:
        """Refuse a model whose weights cannot be changed. `purpose` begins the message."""
        raise UntrainableError(
            f"{purpose} needs a torch model, and an {self.title} file can only be run. Give the "
            "model that it was exported from."
        )

    def require_any_size(self) -> None:  # noqa: B027
        """Refuse scales, if the model would undo them."""

    def require_gradients(self) -> None:
        self.require_logits("An attack")
        if not self.input_dtype.is_floating_point:
            raise InputError(f"An attack needs gradients, and {self.title} takes whole numbers.")

    def __call__(self, inputs: Tensor, classes: Collection[int] = ()) -> Tensor:
        """Float (batch, class, height, width); where `form` says so, one channel of class ids.

        `classes` has the likely class counts, which help to tell the output's axes apart.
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
                f"{self.title} gave {[*output.shape]} for a batch of {len(inputs)}. The first axis "
                "of its output must be the batch."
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
        except Exception as error:  # each kind of model has errors of its own
            if isinstance(error, InputError) or is_device_error(error):
                raise
            cause = "".join(str(error).strip().splitlines()[-1:])
            dtype = str(self.input_dtype).removeprefix("torch.")
            raise InputError(
                f"{self.title} failed on a {dtype} input of shape {[*inputs.shape]}; check its "
                f"size and any scales. {type(error).__name__}: {cause}"
            ) from error

    def _as_model_input(self, inputs: Tensor) -> Tensor:
        """In the layout and the type that the signature asks for."""
        if not self.input_dtype.is_floating_point:
            inputs = inputs.round().clamp(0, 255)
        arranged = inputs.permute(0, 2, 3, 1) if self.takes_channels_last else inputs
        return arranged.to(self.input_dtype).contiguous()

    def _take_signature(self, shape: list[Any], dtype: torch.dtype) -> None:
        """Take the signature from a file. A side that is not an `int` is free."""
        if len(shape) != 4:
            raise InputError(
                f"{self.title} takes a shape {shape}; a parser takes a batch of images."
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
        """The raw output, for normalised float32 (batch, 3, height, width)."""


def unreadable(path: str | Path, kind: str, error: Exception) -> InputError:
    cause = "".join(str(error).strip().splitlines()[:1]) or type(error).__name__
    return InputError(f"{path} cannot be loaded as {kind}: {cause}{how_to_log_in(error)}")
