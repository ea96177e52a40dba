"""Learning from a teacher: its answers on the clean images, and the loss against those."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from heteraug.recipe import TeacherSettings
from heteraug.training.inputs import check_same_frame
from heteraug.training.losses import Term, distillation
from manifests.imaging.images import IGNORE

# From clean RGB uint8 (batch, height, width, 3) to logits (batch, class, height, width).
Teacher = Callable[[Tensor], Tensor]


class TeacherTargets(NamedTuple):
    """A teacher's answer for one batch.

    Attributes:
        probabilities: The teacher's, at its temperature.
        labels: The clean images' labels. For photographs, they are the teacher's best classes.
        settings: The recipe's `[teacher]`.
    """

    probabilities: Tensor
    labels: Tensor
    settings: TeacherSettings

    @classmethod
    @torch.no_grad()
    def of(
        cls, logits: Tensor, labels: Tensor, settings: TeacherSettings, *, has_labels: bool
    ) -> "TeacherTargets":
        probabilities = (logits.float().contiguous() / settings.temperature).softmax(1)
        if not has_labels:
            labels = probabilities.max(1).indices.where(labels != IGNORE, IGNORE)
        return cls(probabilities, labels, settings)

    def term(self, logits: Tensor, labels: Tensor) -> Term:
        """Return the loss of a student's logits, given the labels of its augmented images.

        Where a user's augmentation has changed a pixel's class, the new class is the target.
        """
        targets = self.probabilities
        if labels is not self.labels:
            check_same_frame(labels, self.labels, "A teacher")
            classes = torch.arange(targets.shape[1], device=labels.device).view(-1, 1, 1)
            targets = targets.where((labels == self.labels)[:, None], labels[:, None] == classes)
        loss = distillation(logits, targets, labels, self.settings.balance)
        return Term(self.settings.weight, loss)
