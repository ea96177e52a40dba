"""Attacks under the L∞ norm. Each is a name and a loss, which `inference/attacking.py` climbs."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field, SerializeAsAny, ValidationInfo, model_validator

from manifests.imaging.images import IGNORE
from manifests.support.errors import InputError, check_choice
from manifests.support.records import Record, validated

if TYPE_CHECKING:
    from torch import Tensor

EPSILON = 8 / 255
STEP = 2 / 255
ITERATIONS = (1, 5, 10)
STEPS_IN_BUDGET = 4  # by default
STORED = "stored"


class Attack(Record, ABC):
    """What every attack has. `epsilon` and `step` are shares of the range 0 to 255."""

    title: ClassVar[str]

    kind: str
    epsilon: Annotated[float, Field(gt=0, le=1)] = EPSILON
    step: Annotated[float, Field(gt=0, le=1)] = STEP
    iterations: Annotated[int, Field(ge=1)] = max(ITERATIONS)
    seed: Annotated[int, Field(ge=0)] = 0

    @model_validator(mode="before")
    @classmethod
    def _in_whole_levels(cls, values: Any, info: ValidationInfo) -> Any:
        """Round the budget to the nearest 8-bit level, and let the default step follow it.

        A stored attack keeps its values, because they name its counts.
        """
        epsilon = values.get("epsilon", EPSILON) if isinstance(values, dict) else None
        if info.context == STORED or not isinstance(epsilon, Real) or not 0 < float(epsilon) <= 1:
            return values
        levels = round(255 * float(epsilon))
        step = values.get("step")
        step = max(1, levels / STEPS_IN_BUDGET) / 255 if step is None else step
        return values | {"epsilon": levels / 255 if levels else epsilon, "step": step}

    @property
    def levels(self) -> int:
        """The budget in whole 8-bit levels, which is as far as a pixel is moved."""
        return math.floor(self.epsilon * 255 + 1e-6)

    @property
    def name(self) -> str:
        """Such as `pgd_8_2_10_0`. It stands where a condition's name would."""
        levels = f"{self.epsilon * 255:g}_{self.step * 255:g}"
        return f"{self.kind}_{levels}_{self.iterations}_{self.seed}"

    @property
    def budget(self) -> str:
        """Such as `PGD 8/255, step 2/255`."""
        seed = f", seed {self.seed}" if self.seed else ""
        return f"{self.title} {self.levels}/255, step {self.step * 255:g}/255{seed}"

    @abstractmethod
    def loss(self, logits: "Tensor", label: "Tensor", iteration: int) -> "Tensor":
        """What the attack raises on one image; see `PGD.loss`."""


class PGD(Attack):
    """Projected gradient descent on the cross-entropy (Madry et al. 2018), for `run(attack=…)`.

    Args:
        epsilon: The budget, as a fraction of the pixel range. It is rounded to the nearest 1/255.
        step: Each iteration's step, likewise. By default, a quarter of the budget, or 1/255.
        iterations: How many steps it takes.
        seed: Of its random start.

    Example:
        >>> attacks = [evaluator.PGD(epsilon=levels / 255, iterations=20) for levels in (2, 4, 8)]
        >>> result = evaluator.run("LIP-C", "schp.pth", corruptions="clean", attack=attacks)
    """

    title = "PGD"

    kind: Literal["pgd"] = "pgd"

    def loss(self, logits: "Tensor", label: "Tensor", iteration: int) -> "Tensor":
        """The cross-entropy of one image.

        Args:
            logits: Float (1, class, height, width).
            label: Class ids or 255, as int64 (1, height, width).
            iteration: From 0. This loss is the same in each.

        Returns:
            The sum over the labelled pixels. A mean's small gradients would vanish in fp16.

        Example:
            >>> evaluator.PGD().loss(logits, label, 0).backward()
        """
        return _cross_entropy(logits, label).sum()


class SegPGD(Attack):
    """PGD that first spends its steps on the pixels that are still right (Gu et al. 2022).

    Args:
        epsilon: The budget, as a fraction of the pixel range. It is rounded to the nearest 1/255.
        step: Each iteration's step, likewise. By default, a quarter of the budget, or 1/255.
        iterations: How many steps it takes.
        seed: Of its random start.

    Example:
        >>> result = evaluator.run("LIP-C", "schp.pth", attack=evaluator.SegPGD(iterations=20))
    """

    title = "SegPGD"

    kind: Literal["segpgd"] = "segpgd"

    def loss(self, logits: "Tensor", label: "Tensor", iteration: int) -> "Tensor":
        """The cross-entropy of wrong pixels times λ = t / 2T, and of right ones times 1 − λ.

        Args:
            logits: Float (1, class, height, width).
            label: Class ids or 255, as int64 (1, height, width).
            iteration: t, from 0. T is `iterations`.

        Returns:
            The sum over the labelled pixels.

        Example:
            >>> evaluator.SegPGD().loss(logits, label, 0).backward()
        """
        share = iteration / (2 * self.iterations)
        is_right = logits.max(1).indices == label
        return (_cross_entropy(logits, label) * (share + (1 - 2 * share) * is_right)).sum()


class CosPGD(Attack):
    """PGD that weighs each pixel by how close it is to its label (Agnihotri et al. 2024).

    Args:
        epsilon: The budget, as a fraction of the pixel range. It is rounded to the nearest 1/255.
        step: Each iteration's step, likewise. By default, a quarter of the budget, or 1/255.
        iterations: How many steps it takes.
        seed: Of its random start.

    Example:
        >>> result = evaluator.run("LIP-C", "schp.pth", attack=evaluator.CosPGD(iterations=20))
    """

    title = "CosPGD"

    kind: Literal["cospgd"] = "cospgd"

    def loss(self, logits: "Tensor", label: "Tensor", iteration: int) -> "Tensor":
        """The cross-entropy times p_label / ‖p‖₂. No gradient passes through that weight.

        Args:
            logits: Float (1, class, height, width), of which p is the softmax.
            label: Class ids or 255, as int64 (1, height, width).
            iteration: From 0. This loss is the same in each.

        Returns:
            The sum over the labelled pixels.

        Example:
            >>> evaluator.CosPGD().loss(logits, label, 0).backward()
        """
        losses = _cross_entropy(logits, label)
        length = logits.detach().softmax(1).square().sum(1).sqrt()
        return (losses * (-losses.detach()).exp() / length).sum()


def _cross_entropy(logits: "Tensor", label: "Tensor") -> "Tensor":
    """Each pixel's, and 0 where it is ignored."""
    from torch.nn import functional

    return functional.cross_entropy(logits, label, ignore_index=IGNORE, reduction="none")


ATTACKS: dict[str, type[Attack]] = {"pgd": PGD, "segpgd": SegPGD, "cospgd": CosPGD}


def _of_its_kind(attack: Any) -> Any:
    if not isinstance(attack, dict):
        return attack
    return ATTACKS[attack["kind"]].model_validate(attack, context=STORED)


StoredAttack = Annotated[SerializeAsAny[Attack], BeforeValidator(_of_its_kind)]


def chosen_attacks(
    attack: str | Attack | Iterable[str | Attack] | None,
    epsilon: float,
    step: float | None,
    iterations: Sequence[int],
    seed: int,
) -> list[Attack]:
    """The attacks that `run` is given: as objects, or as kinds with the four options."""
    if attack is None:
        return []
    if isinstance(attack, str):
        attack = attack.split(",")
    given = [attack] if isinstance(attack, Attack) else list(attack)
    kinds = [found for found in given if isinstance(found, str)]
    attacks = [found for found in given if not isinstance(found, str)]
    if attacks and (epsilon, step, tuple(iterations), seed) != (EPSILON, None, ITERATIONS, 0):
        raise InputError("An attack object has its own epsilon, step, iterations and seed.")
    for kind in kinds:
        check_choice("attack", kind, ATTACKS)
        _check_budget(epsilon, step)
        options = {"epsilon": epsilon, "step": step, "seed": seed}
        attacks += [
            validated(ATTACKS[kind], options | {"iterations": n}, "The attack") for n in iterations
        ]
    for found in attacks:
        # A result stores only the kind, so another loss must not pass under a known one.
        if type(found) not in ATTACKS.values():
            raise InputError(f"{found!r} is not one of the attacks: give evaluator.PGD(…).")
        _check_budget(found.epsilon, found.step)
    return list({found.name: found for found in attacks}.values())


def _check_budget(epsilon: float, step: float | None) -> None:
    if not 0.5 / 255 < epsilon < 1 or not (step is None or 0 < step < 1):
        raise InputError(
            "An attack's epsilon and step are shares of the pixel range, and the budget is at "
            "least one level: write 8 levels as 8/255."
        )
