"""An adapter for segmentation models that Transformers implements. It never runs remote code."""

import inspect
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from human_parsers.models.adapter import RAW_PIXELS, unreadable
from human_parsers.models.cards import card_in
from human_parsers.models.hub_files import checked_folder, folder_hash
from human_parsers.models.image_processor import ImageProcessor
from human_parsers.models.modules import TorchAdapter
from human_parsers.networks.blocks import resized
from human_parsers.transforms.preprocessing import Preprocessing
from human_parsers.weights.checkpoints import MODEL_NAME, read_metadata
from manifests.support.errors import InputError, first_few, warn_about_scores

# These model types predict a class and a mask for each query. The value is the size at which their
# own post-processing combines the masks, or None for the masks' own size.
MASK_SIZES = {"mask2former": (384, 384), "maskformer": None}
SIZE_KEYS = {"resize", "size", "size_divisor"}
INPUT_KEYS = {*SIZE_KEYS, "interpolation", "channels", "pixel_range", "mean", "std", "postprocess"}
KERNELS_SWITCH = "USE_HUB_KERNELS"


class HuggingFaceAdapter(TorchAdapter):
    """An adapter for a Hugging Face model, whose image processor defines its input and output.

    If trial images show that the processor only resizes and normalises, the built-in preprocessing
    can replace it on a GPU and in an attack. Otherwise, every image goes through the processor's
    own preprocessing and post-processing.
    """

    through_processor = False  # whether every image must go through the processor
    _is_overridden = True  # whether the user has changed how the input is made

    def __init__(self, model: str) -> None:
        try:
            folder = checked_folder(model)
            with _no_hub_kernels():
                network = _trained_network(model)
        except (InputError, ModuleNotFoundError):
            raise
        except Exception as error:  # each file's reader raises its own exception types
            raise unreadable(model, "a file or a Hugging Face segmentation model", error) from error
        try:
            self.processor = ImageProcessor.of(model)
            self._why_no_processor = None
        except (OSError, ValueError, ImportError) as error:
            self._why_no_processor = unreadable(model, "an image processor", error)
        super().__init__(type(network).__name__, folder_hash(folder), network.float().eval())
        config = network.config
        self.model_type = config.model_type
        self.resizes_once = self.gives_unnormalised_probabilities = self.model_type in MASK_SIZES
        self.classes = config.num_labels if config.num_labels > 1 else None  # 1 means a sigmoid
        names = tuple(str(config.id2label.get(index)) for index in range(config.num_labels))
        if self.classes and not all(re.fullmatch(r"(LABEL_)?\d+|None", name) for name in names):
            self.class_names = names
        self.stated_preprocessing = {"align_corners": False, "output": "logits"}
        weights = folder / MODEL_NAME
        self.card = card_in(read_metadata(weights), weights) if weights.is_file() else None
        self.class_names = (self.card and self.card.class_names) or self.class_names

    def save_pretrained(self, folder: Path) -> None:
        """Save the weights in one file, with the network's and the processor's configurations."""
        network: Any = self.network
        network.save_pretrained(folder, max_shard_size="1000GB")
        if not self._why_no_processor:
            self.processor.processor.save_pretrained(folder)

    def preprocessing_with(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Return the image processor's preprocessing settings, overridden by the user's.

        This also decides whether images go through the processor or the built-in preprocessing.
        """
        if self.card:
            given = self.card.preprocessing.model_dump(include={*self.card.given_keys}) | {**given}
        given = {key: value for key, value in given.items() if value != "processor"}
        self.given_keys = tuple(key for key in given if key != "postprocess")
        if self._why_no_processor and "resize" not in given:
            raise InputError(
                f"{self._why_no_processor} Fix the image processor, or use --preprocessing to give "
                "the resize, size, channels, mean and std that the model was trained with."
            )
        if not self._why_no_processor:
            self.stated_preprocessing |= self._settle_with_processor(given)
        return super().preprocessing_with(given)

    def _settle_with_processor(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Return the built-in settings that reproduce the processor, given the user's overrides."""
        processor = self.processor
        has_plain_output = given.get("postprocess") or processor.post_processes_like(self._scores)
        if not (has_plain_output and (processor.only_resizes or "resize" in given)):
            return self._require_processor(sorted(given.keys() & INPUT_KEYS), has_plain_output)
        stated = processor.colours | {"interpolation": processor.interpolation or "linear"}
        if str(given.get("resize")).startswith("letterbox"):
            del stated["interpolation"]
        if given.keys() & SIZE_KEYS:
            return stated | processor.nearest_resize
        self._is_overridden = bool(given.keys() & INPUT_KEYS)
        if processor.fixed_size:
            return stated | {"resize": "stretch", "size": processor.fixed_size}
        return stated | {"resize": "processor"}

    def _require_processor(self, overridden: list[str], may_be_replaced: bool) -> dict[str, Any]:
        """Send every image through the processor, and return settings that feed it raw pixels."""
        if overridden:
            instead = (
                " Or replace the processor, by giving a resize and a size."
                if may_be_replaced
                else ""
            )
            raise InputError(
                f"The image processor of {self.title} does more than resize, so its settings "
                f"cannot be overridden: leave out {', '.join(overridden)}.{instead}"
            )
        if not self.processor.gives_scores:
            raise InputError(
                f"{self.title} needs a later version of the transformers package. Upgrade it."
            )
        if self.processor.crops:
            warn_about_scores(
                f"The image processor of {self.title} crops each image. As in Transformers, the "
                "crop's mask is then stretched over the whole image. To show the model the whole "
                "image, set its preprocessing to resize=stretch and to the size that it was "
                "trained at."
            )
        self.through_processor = True
        return {"resize": "processor", "channels": "rgb", **RAW_PIXELS}

    def input_size(self, height: int, width: int) -> tuple[int, int]:
        """Return the network's input size for an image. The processor may decide that size."""
        if self.preprocessing.resize != "processor" or self.through_processor:
            return super().input_size(height, width)
        return self.processor.input_size(height, width)

    @property
    def plain_preprocessing(self) -> Preprocessing:
        """Return the preprocessing, with the processor replaced by the closest built-in resize."""
        if self.preprocessing.resize != "processor":
            return self.preprocessing
        resize = {"resize": "native"} if self.through_processor else self.processor.nearest_resize
        resize = resize if resize.get("size") else resize | {"resize": "native"}
        return Preprocessing.model_validate(self.preprocessing.model_dump() | resize)

    def own_inputs(self, images: Tensor) -> Tensor | None:
        """Return the image processor's batch for uint8 images on the CPU, and otherwise None.

        It is also None if the user overrode the input settings, or if `_forward` runs the
        processor.
        """
        if self._is_overridden or not images.is_cpu or images.dtype != torch.uint8:
            return None
        return torch.cat([self.processor(image)["pixel_values"] for image in images.numpy()])

    def require_any_size(self) -> None:
        """Refuse test-time scales if every image goes through the processor, which resizes it."""
        if self.through_processor:
            raise InputError(
                f"The image processor of {self.title} resizes every input, so it would undo any "
                "scales. Run this model without test-time scales."
            )

    def require_gradients(self) -> None:
        """Refuse an attack if every image goes through the processor, which blocks gradients."""
        if self.through_processor:
            raise InputError(
                f"An attack's gradients cannot pass through the image processor of {self.title}, "
                "so this model cannot be attacked."
            )

    def _forward(self, inputs: Tensor) -> Any:
        if self.through_processor:
            images = inputs.permute(0, 2, 3, 1).round().clamp(0, 255).byte().cpu().numpy()
            return {"logits": torch.stack([self._through_processor(image) for image in images])}
        output = super()._forward(inputs)
        return output if self._postprocess else {"logits": self._scores(output)}

    def _through_processor(self, image: Any) -> Tensor:
        with self._autocast():
            output = self._call(**self.processor(image).to(self.device))
            return self.processor.scores(output, image.shape[:2])

    def _scores(self, output: Any) -> Tensor:
        if self.model_type not in MASK_SIZES:
            return output.logits
        masks = output.masks_queries_logits.float()
        masks = resized(masks, MASK_SIZES[self.model_type] or masks.shape[2:], False).sigmoid()
        # The last class means "no object", and is dropped.
        probabilities = output.class_queries_logits.float().softmax(-1)[..., :-1]
        return torch.einsum("bqc,bqhw->bchw", probabilities, masks)


@contextmanager
def _no_hub_kernels() -> Iterator[None]:
    """Stop Transformers from fetching compiled layers from the hub with the `kernels` package."""
    before = os.environ.get(KERNELS_SWITCH)
    os.environ[KERNELS_SWITCH] = "NO"
    try:
        yield
    finally:
        del os.environ[KERNELS_SWITCH]
        os.environ.update({} if before is None else {KERNELS_SWITCH: before})


def _trained_network(model: str) -> Any:
    import transformers

    config = transformers.AutoConfig.from_pretrained(model, trust_remote_code=False)
    is_universal = type(config) in transformers.MODEL_FOR_UNIVERSAL_SEGMENTATION_MAPPING
    task = "Universal" if is_universal else "Semantic"
    network, loading = getattr(transformers, f"AutoModelFor{task}Segmentation").from_pretrained(
        model, trust_remote_code=False, output_loading_info=True
    )
    if missing := sorted(loading["missing_keys"]):
        raise InputError(
            f"{model} is not a trained segmentation model: it lacks {first_few(missing)}."
        )
    inputs = inspect.signature(network.forward).parameters
    if "pixel_values" not in inputs or "task_inputs" in inputs:
        raise InputError(
            f"{type(network).__name__} takes a video or a prompt, and not only an image. Call it "
            "in a plain function from an image to a mask, and give that to evaluator.run."
        )
    return network
