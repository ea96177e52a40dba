"""Teachers for distillation: frozen models whose predictions on clean images are the targets."""

import copy

import torch
from torch import Tensor, nn
from torch.nn import functional

from heteraug.recipe import Recipe
from heteraug.training.distillation import Teacher
from heteraug.training.loaded_model import model_hash
from heteraug.training.trainable import mapping_to
from human_parsers.class_names import numbered
from human_parsers.loading import is_onnx, load
from human_parsers.models.history import History
from human_parsers.networks import FINAL_OUTPUT
from human_parsers.networks.blocks import resized
from human_parsers.parser import PredictionOptions
from human_parsers.probe import first_window
from human_parsers.transforms.warping import Normaliser
from manifests.sources.datasets import Dataset
from manifests.support.console import note
from manifests.support.errors import InputError

CERTAIN = 100.0  # the logit given to the predicted class if a teacher outputs only class ids


def own_teacher(network: nn.Module, recipe: Recipe, device: torch.device) -> Teacher:
    """Return a teacher function that runs a frozen copy of the network's current weights.

    It maps RGB uint8 images (batch, height, width, 3) to logits (batch, class, height, width).
    """
    with torch.no_grad():  # otherwise a TorchScript copy's weights stay tied to the original's
        frozen = copy.deepcopy(network).to(device).eval()
    normalise = Normaliser(recipe.preprocessing, device)

    def logits(images: Tensor) -> Tensor:
        found = frozen(normalise(images.permute(0, 3, 1, 2)))[FINAL_OUTPUT]
        return resized(found.float(), images.shape[1:3], recipe.preprocessing.align_corners)

    return logits


class OtherTeacher:
    """A distillation teacher that is a separate model, named by the recipe's `teacher.model`.

    It may be in any supported format, and it keeps its own preprocessing.

    Attributes:
        history: The record of the teacher's training data, which the student inherits.
        sha256: The hash of the teacher's weights and code.
    """

    def __init__(self, recipe: Recipe, dataset: Dataset, device: torch.device) -> None:
        settings = recipe.teacher
        self._classes = len(dataset.classes)
        self._parser = load(
            settings.model,
            weights=settings.weights or None,
            preprocessing=settings.preprocessing or None,
            classes=self._classes,
            # onnxruntime seldom has CUDA when it is installed beside torch.
            device="cpu" if is_onnx(settings.model) else device,
        )
        model = self._parser.model
        blank = torch.zeros(1, *recipe.frame, 3, dtype=torch.uint8, device=model.device)
        with torch.no_grad(), model.computing():
            count = model(first_window(self._parser, blank)).shape[1]
        names = None if dataset.classes == numbered(self._classes) else model.class_names
        try:
            mapping = mapping_to(dataset, model, None if model.gives_ids else count, names)
        except InputError as error:
            raise InputError(
                "The teacher's classes are not the same as the training classes. Write a class_map "
                "for the teacher in a TOML file, and pass it with --set "
                "teacher.preprocessing=FILE. It must map to: "
                f"{', '.join(dataset.classes)}."
            ) from error
        self._options = PredictionOptions(
            mapping=mapping, from_scores=lambda scores: scores, needs_logits=not model.gives_ids
        )
        self.history = History.of(model)
        self.sha256 = model_hash(model)
        note(f"The teacher is {model}.")

    def __call__(self, images: Tensor) -> Tensor:
        """Return logits (batch, class, height, width) for RGB uint8 (batch, height, width, 3)."""
        (answer,) = self._parser.predict([images.to(self._parser.device)], self._options).maps
        if self._parser.model.gives_ids:
            answer = CERTAIN * functional.one_hot(answer.long(), self._classes).permute(0, 3, 1, 2)
        return answer.to(images.device)
