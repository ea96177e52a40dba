"""The public face of a loaded model."""

import numpy as np
import torch
from torch import Tensor

from human_parsers.pipeline import Pipeline, TestTimeAugmentation
from manifests.imaging.images import checked_rgb


class Parser:
    """Call it on an RGB uint8 array (height, width, 3) for its class ids (height, width).

    `human_parsers.load` makes one, and `evaluator.run` takes one.
    """

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline

    def __repr__(self) -> str:
        return f"<Parser {self._pipeline}>"

    def __call__(self, image: np.ndarray) -> np.ndarray:
        pixels = torch.from_numpy(checked_rgb(image)).to(self._pipeline.device)
        return self._pipeline.predict([pixels], TestTimeAugmentation())[0].cpu().numpy()

    @torch.no_grad()
    def logits(self, inputs: Tensor) -> Tensor:
        """The final head before any upsampling, for a batch that is already preprocessed."""
        return self._pipeline.logits(inputs.to(self._pipeline.device))


def pipeline_of(parser: Parser) -> Pipeline:
    return parser._pipeline
