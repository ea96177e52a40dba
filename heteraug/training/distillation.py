"""Distillation targets from a teacher's predictions on clean images, and the student's loss."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from heteraug.recipe import TeacherSettings
from heteraug.training.inputs import check_same_frame
from heteraug.training.losses import Term, distillation
from manifests.imaging.images import IGNORE

# A teacher maps clean RGB uint8 (batch, height, width, 3) to logits (batch, class, height, width).
Teacher = Callable[[Tensor], Tensor]


class TeacherTargets(NamedTuple):
    """A teacher model's predictions for one batch, in the form of distillation targets.

    Attributes:
        probabilities: The softmax of the teacher's logits at the recipe's temperature, with shape
            (batch, class, height, width).
        labels: The labels of the clean images. For unlabelled photographs, these are the teacher's
            most likely classes.
        settings: The recipe's `[teacher]` table.
    """

    probabilities: Tensor
    labels: Tensor
    settings: TeacherSettings

    @classmethod
    @torch.no_grad()
    def of(
        cls, logits: Tensor, labels: Tensor, settings: TeacherSettings, *, has_labels: bool
    ) -> "TeacherTargets":
        """Build the distillation targets from a teacher's logits.

        Unless `has_labels` is set, the teacher's most likely classes replace the labels, except at
        ignored pixels.
        """
        probabilities = (logits.float().contiguous() / settings.temperature).softmax(1)
        if not has_labels:
            labels = probabilities.max(1).indices.where(labels != IGNORE, IGNORE)
        return cls(probabilities, labels, settings)

    def term(self, logits: Tensor, labels: Tensor) -> Term:
        """Return the distillation loss of the student's logits, together with its weight.

        `labels` are those of the augmented images. Where a custom augmentation has changed a
        pixel's label, the new label replaces the teacher's probabilities as the target.
        """
        targets = self.probabilities
        if labels is not self.labels:
            check_same_frame(labels, self.labels, "A teacher")
            classes = torch.arange(targets.shape[1], device=labels.device).view(-1, 1, 1)
            targets = targets.where((labels == self.labels)[:, None], labels[:, None] == classes)
        loss = distillation(logits, targets, labels, self.settings.balance)
        return Term(self.settings.weight, loss)
