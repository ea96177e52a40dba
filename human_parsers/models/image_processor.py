"""A wrapper that finds out what a Hugging Face image processor does, by running trial images."""

import functools
import inspect
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from human_parsers.networks.blocks import resized
from human_parsers.transforms.stretching import stretched
from manifests.support.errors import InputError

INTERPOLATION_BY_RESAMPLE = {1: "pillow-lanczos", 2: "pillow-bilinear", 3: "pillow-bicubic"}
TRIAL_SIZES = ((61, 150), (731, 389))  # one to enlarge and one to shrink, one wide and one tall
MEAN_TOLERANCE = 0.25  # in 8-bit levels; even two Pillow versions round some pixels differently
LARGEST_TOLERANCE = 2.1


class ImageProcessor:
    """A Hugging Face image processor, with its settings inferred from trial images.

    Reading its configuration file is not enough, because its class has defaults that the file
    omits.
    """

    def __init__(self, processor: Any) -> None:
        self.processor = processor
        self.input_size = functools.lru_cache(maxsize=4096)(self._input_size)

    @classmethod
    def of(cls, model: str) -> "ImageProcessor":
        """Load a model's image processor with the Pillow backend.

        That backend gives the same pixels whichever other packages are installed.
        """
        from transformers import AutoImageProcessor

        return cls(
            AutoImageProcessor.from_pretrained(model, trust_remote_code=False, backend="pil")
        )

    def __call__(self, image: np.ndarray) -> Any:
        """Preprocess one RGB uint8 image, and return the keyword arguments for the network."""
        try:
            return self.processor(images=Image.fromarray(image), return_tensors="pt")
        except Exception as error:  # Pillow, NumPy and torchvision each raise their own types
            height, width, _ = image.shape
            name = type(self.processor).__name__
            raise InputError(f"{name} fails on an image of {width}×{height}: {error}") from error

    def _input_size(self, height: int, width: int) -> tuple[int, int]:
        return self(np.zeros((height, width, 3), np.uint8))["pixel_values"].shape[-2:]

    @functools.cached_property
    def colours(self) -> dict[str, Any]:
        """Return the processor's `channels`, `mean` and `std`, inferred from one-colour images."""

        def pixels_of(colour: tuple[int, int, int]) -> np.ndarray:
            image = np.full((128, 128, 3), colour, np.uint8)
            return self(image)["pixel_values"][0].flatten(1).double().numpy()

        plain = [pixels_of(colour) for colour in [(0, 0, 0), (255, 255, 255), (255, 0, 0)]]
        inside = abs(plain[1] - plain[0]).sum(0).argmax()  # a pixel that is not padding
        black, white, red = (pixels[:, inside] for pixels in plain)
        std = 1 / (white - black)
        return {
            "channels": "rgb" if abs(red - black).argmax() == 0 else "bgr",
            "mean": [float(f"{value:.6g}") + 0 for value in -black * std],
            "std": [float(f"{value:.6g}") for value in std],
        }

    @property
    def interpolation(self) -> str | None:
        """Return the built-in name of the processor's resampling filter, or None if it has none."""
        return INTERPOLATION_BY_RESAMPLE.get(getattr(self.processor, "resample", 0))

    @property
    def crops(self) -> bool:
        """Tell whether the processor takes a centre crop of each image."""
        return bool(getattr(self.processor, "do_center_crop", False))

    @property
    def gives_scores(self) -> bool:
        """Tell whether the processor can return class scores, which the `scores` method needs.

        Earlier versions of Transformers return only masks.
        """
        signature = inspect.signature(self.processor.post_process_semantic_segmentation)
        return "return_segmentation_scores" in signature.parameters

    @property
    def nearest_resize(self) -> dict[str, Any]:
        """Return the built-in resize settings that are closest to the processor's own resize.

        They supply the remaining settings when a user overrides only some of them.
        """
        resize: dict[str, Any]
        if self.fixed_size:
            resize = {"resize": "stretch", "size": self.fixed_size}
        else:
            size = dict(getattr(self.processor, "size", None) or {})
            bounds = size.get("shortest_edge"), size.get("longest_edge")
            resize = {"resize": "fit", "size": bounds if all(bounds) else None}
        return resize | {"size_divisor": getattr(self.processor, "size_divisor", None) or 1}

    @property
    def fixed_size(self) -> tuple[int, int] | None:
        """Return the (height, width) that the processor gives all images, or None if it varies."""
        first, second = (tuple(self.input_size(*size)) for size in TRIAL_SIZES)
        return (first[0], first[1]) if first == second else None

    @functools.cached_property
    def only_resizes(self) -> bool:
        """Tell whether the processor only resizes and normalises, as the built-in code does."""
        mean, std = (torch.tensor(self.colours[key]).view(3, 1, 1) for key in ("mean", "std"))
        for size in TRIAL_SIZES:
            image = np.random.RandomState(0).randint(256, size=(*size, 3), dtype=np.uint8)
            theirs = 255 * (self(image)["pixel_values"] * std + mean)
            if self.colours["channels"] == "bgr":
                theirs = theirs.flip(1)
            pixels = torch.from_numpy(image)[None]
            ours = stretched(pixels, theirs.shape[-2:], self.interpolation or "linear")
            levels = (ours - theirs).abs()
            if levels.mean() > MEAN_TOLERANCE or levels.max() > LARGEST_TOLERANCE:
                return False
        return True

    def post_processes_like(self, scores_of: Callable[[Any], Tensor]) -> bool:
        """Tell whether the processor's masks equal the argmax of resized `scores_of(output)`.

        The comparison is made on a random network output.
        """
        draw = functools.partial(torch.randn, generator=torch.Generator().manual_seed(0))
        output = SimpleNamespace(
            logits=draw(1, 4, 9, 12),
            masks_queries_logits=4 * draw(1, 6, 9, 12),
            class_queries_logits=draw(1, 6, 5),
        )
        try:
            (theirs,) = self.processor.post_process_semantic_segmentation(output, [TRIAL_SIZES[0]])
        except AttributeError:  # the processor needs output fields that the trial lacks
            return False
        ours = resized(scores_of(output), TRIAL_SIZES[0], False)[0].argmax(0)
        return bool((ours == theirs).float().mean() > 0.999)

    def scores(self, output: Any, size: tuple[int, int]) -> Tensor:
        """Return the processor's class scores (class, height, width) for one image of `size`."""
        (found,) = self.processor.post_process_semantic_segmentation(
            output, [size], return_segmentation_scores=True
        )
        return found.segmentation_scores
