"""The public face of a loaded model."""

import numpy as np
import torch
from torch import Tensor

from human_parsers.pipeline import Pipeline, TestTimeAugmentation
from manifests.imaging.images import checked_rgb
from manifests.support.errors import InputError


class Parser:
    """A model with its preprocessing. `load` makes one, and `evaluator.run` takes one.

    Example:
        >>> mask = human_parsers.load("schp.pth")(image)
    """

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline

    def __repr__(self) -> str:
        return f"<Parser {self._pipeline}>"

    def __call__(self, image: np.ndarray) -> np.ndarray:
        """Parse one image.

        Args:
            image: RGB uint8 (height, width, 3).

        Returns:
            Class ids, as uint8 (height, width).

        Example:
            >>> mask = parser(bench.image(bench.ids[0]))
        """
        class_map = self._pipeline.preprocessing.class_map
        if isinstance(class_map, dict):
            raise InputError("A class_map by names needs a benchmark's classes: use evaluator.run.")
        pixels = torch.from_numpy(checked_rgb(image)).to(self._pipeline.device)
        answer = self._pipeline.predict([pixels[None]], TestTimeAugmentation(class_map=class_map))
        if not answer.is_sound:
            raise self._pipeline.unsound()
        return answer.maps[0][0].cpu().numpy()

    @torch.no_grad()
    def logits(self, inputs: Tensor) -> Tensor:
        """Run the network alone.

        Args:
            inputs: A batch that is already resized and normalised, (batch, 3, height, width).

        Returns:
            The final head before any upsampling, as float32 (batch, class, height, width).

        Example:
            >>> logits = parser.logits(torch.zeros(1, 3, 473, 473))
        """
        with self._pipeline.true_fp32():
            logits = self._pipeline.model(inputs.to(self._pipeline.device))
        self._pipeline.model.require_logits("Parser.logits")
        return logits


def pipeline_of(parser: Parser) -> Pipeline:
    return parser._pipeline
