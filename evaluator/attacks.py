"""Adversarial attacks under the L∞ norm: PGD, SegPGD and CosPGD.

Each attack defines its settings and its loss. `inference/attacking.py` maximises that loss.
"""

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
STEPS_IN_BUDGET = 4  # the default step size is epsilon divided by this
STORED = "stored"


class Attack(Record, ABC):
    """Base class of the adversarial attacks, with the settings that they have in common.

    `epsilon` and `step` are fractions of the pixel range, so 8/255 means 8 levels of an 8-bit
    image.
    """

    title: ClassVar[str]

    kind: str
    epsilon: Annotated[float, Field(gt=0, le=1)] = EPSILON
    step: Annotated[float, Field(gt=0, le=1)] = STEP
    iterations: Annotated[int, Field(ge=1)] = max(ITERATIONS)
    seed: Annotated[int, Field(ge=0)] = 0

    @model_validator(mode="before")
    @classmethod
    def _round_epsilon(cls, values: Any, info: ValidationInfo) -> Any:
        """Round `epsilon` to the nearest 1/255, and derive the default step size from it.

        An attack that is read from a result file keeps its exact values, because they form the name
        under which its counts are stored.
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
        """The most that the attack may change a pixel value: `epsilon` in whole 8-bit levels."""
        return math.floor(self.epsilon * 255 + 1e-6)

    @property
    def name(self) -> str:
        """The attack's name, which a result uses in the same way as a condition's name.

        For example, `pgd_8_2_10_0` is PGD with epsilon 8/255, step 2/255, 10 iterations and seed 0.
        """
        levels = f"{self.epsilon * 255:g}_{self.step * 255:g}"
        return f"{self.kind}_{levels}_{self.iterations}_{self.seed}"

    @property
    def budget(self) -> str:
        """The attack's kind, epsilon and step as text, such as `PGD 8/255, step 2/255`."""
        seed = f", seed {self.seed}" if self.seed else ""
        return f"{self.title} {self.levels}/255, step {self.step * 255:g}/255{seed}"

    @abstractmethod
    def loss(self, logits: "Tensor", label: "Tensor", iteration: int) -> "Tensor":
        """Return the loss that the attack maximises on one image. See `PGD.loss` for the shapes."""


class PGD(Attack):
    """Projected gradient descent attack on the cross-entropy (Madry et al. 2018).

    Pass it to `run` as `attack`.

    Attributes:
        epsilon: The largest change to a pixel value, as a fraction of the pixel range. It is
            rounded to the nearest 1/255.
        step: The step size of each iteration, as a fraction of the pixel range. The default is a
            quarter of `epsilon`, and at least 1/255.
        iterations: The number of gradient steps.
        seed: The seed of the random noise that the attack starts from.

    Examples:
        >>> attacks = [evaluator.PGD(epsilon=levels / 255, iterations=2) for levels in (2, 8)]
        >>> result = evaluator.run("LIP-C", "schp.pth", corruptions="clean", attack=attacks)
    """

    title = "PGD"

    kind: Literal["pgd"] = "pgd"

    def loss(self, logits: "Tensor", label: "Tensor", iteration: int) -> "Tensor":
        """Return the cross-entropy of one image, which the attack maximises.

        Args:
            logits: The model's output, as float (1, class, height, width).
            label: The true class ids, as int64 (1, height, width), with 255 at ignored pixels.
            iteration: The index of the attack's step, from 0. This loss does not depend on it.

        Returns:
            The loss summed over the labelled pixels. It is a sum because the small gradients of a
                mean would underflow in fp16.
        """
        return _cross_entropy(logits, label).sum()


class SegPGD(Attack):
    """A PGD attack that focuses first on the correctly classified pixels (Gu et al. 2022).

    Attributes:
        epsilon: The largest change to a pixel value, as a fraction of the pixel range. It is
            rounded to the nearest 1/255.
        step: The step size of each iteration, as a fraction of the pixel range. The default is a
            quarter of `epsilon`, and at least 1/255.
        iterations: The number of gradient steps.
        seed: The seed of the random noise that the attack starts from.

    Examples:
        >>> attack = evaluator.SegPGD(iterations=5)
        >>> result = evaluator.run("LIP-C", "schp.pth", corruptions="clean", attack=attack)
    """

    title = "SegPGD"

    kind: Literal["segpgd"] = "segpgd"

    def loss(self, logits: "Tensor", label: "Tensor", iteration: int) -> "Tensor":
        """Return SegPGD's weighted cross-entropy of one image, which the attack maximises.

        Misclassified pixels have the weight λ = t / 2T and correct pixels have 1 − λ, where t is
        `iteration` and T is the total number of iterations.

        Args:
            logits: The model's output, as float (1, class, height, width).
            label: The true class ids, as int64 (1, height, width), with 255 at ignored pixels.
            iteration: The index of the attack's step, from 0.

        Returns:
            The loss summed over the labelled pixels.
        """
        weight = iteration / (2 * self.iterations)
        is_right = logits.max(1).indices == label
        return (_cross_entropy(logits, label) * (weight + (1 - 2 * weight) * is_right)).sum()


class CosPGD(Attack):
    """A PGD attack that weights each pixel's loss by cosine similarity (Agnihotri et al. 2024).

    The similarity is between the pixel's predicted probabilities and its one-hot label.

    Attributes:
        epsilon: The largest change to a pixel value, as a fraction of the pixel range. It is
            rounded to the nearest 1/255.
        step: The step size of each iteration, as a fraction of the pixel range. The default is a
            quarter of `epsilon`, and at least 1/255.
        iterations: The number of gradient steps.
        seed: The seed of the random noise that the attack starts from.

    Examples:
        >>> attack = evaluator.CosPGD(iterations=5)
        >>> result = evaluator.run("LIP-C", "schp.pth", corruptions="clean", attack=attack)
    """

    title = "CosPGD"

    kind: Literal["cospgd"] = "cospgd"

    def loss(self, logits: "Tensor", label: "Tensor", iteration: int) -> "Tensor":
        """Return CosPGD's weighted cross-entropy of one image, which the attack maximises.

        Each pixel has the weight p_label / ‖p‖₂, where p is the softmax of its logits. No gradient
        flows through the weight.

        Args:
            logits: The model's output, as float (1, class, height, width).
            label: The true class ids, as int64 (1, height, width), with 255 at ignored pixels.
            iteration: The index of the attack's step, from 0. This loss does not depend on it.

        Returns:
            The loss summed over the labelled pixels.
        """
        losses = _cross_entropy(logits, label)
        length = logits.detach().softmax(1).square().sum(1).sqrt()
        return (losses * (-losses.detach()).exp() / length).sum()


def _cross_entropy(logits: "Tensor", label: "Tensor") -> "Tensor":
    """Return the per-pixel cross-entropy, with 0 at ignored pixels."""
    from torch.nn import functional

    return functional.cross_entropy(logits, label, ignore_index=IGNORE, reduction="none")


ATTACKS: dict[str, type[Attack]] = {"pgd": PGD, "segpgd": SegPGD, "cospgd": CosPGD}


def _parse_stored_attack(attack: Any) -> Any:
    if not isinstance(attack, dict):
        return attack
    return ATTACKS[attack["kind"]].model_validate(attack, context=STORED)


StoredAttack = Annotated[SerializeAsAny[Attack], BeforeValidator(_parse_stored_attack)]


def chosen_attacks(
    attack: str | Attack | Iterable[str | Attack] | None,
    epsilon: float,
    step: float | None,
    iterations: Sequence[int],
    seed: int,
) -> list[Attack]:
    """Turn the attack options of `run` into a list of distinct, validated attacks.

    `attack` gives attack objects, or names such as `pgd`. A name becomes one attack for each count
    in `iterations`, with the given `epsilon`, `step` and `seed`. Those four options must keep their
    defaults if any attack is given as an object.
    """
    if attack is None:
        return []
    if isinstance(attack, str):
        attack = attack.split(",")
    given = [attack] if isinstance(attack, Attack) else list(attack)
    kinds = [found for found in given if isinstance(found, str)]
    attacks = [found for found in given if not isinstance(found, str)]
    if attacks and (epsilon, step, tuple(iterations), seed) != (EPSILON, None, ITERATIONS, 0):
        raise InputError(
            "An attack object has its own epsilon, step, iterations and seed. Set them on the "
            "object, and do not also pass them to `run`."
        )
    for kind in kinds:
        check_choice("attack", kind, ATTACKS)
        _check_budget(epsilon, step)
        options = {"epsilon": epsilon, "step": step, "seed": seed}
        attacks += [
            validated(ATTACKS[kind], options | {"iterations": n}, "The attack") for n in iterations
        ]
    for found in attacks:
        # A result stores only the attack's kind, so a subclass with another loss must be refused.
        if type(found) not in ATTACKS.values():
            raise InputError(
                f"{found!r} is not one of the attacks. Use evaluator.PGD, evaluator.SegPGD or "
                "evaluator.CosPGD, and not a subclass."
            )
        _check_budget(found.epsilon, found.step)
    return list({found.name: found for found in attacks}.values())


def _check_budget(epsilon: float, step: float | None) -> None:
    if not 0.5 / 255 < epsilon < 1 or not (step is None or 0 < step < 1):
        raise InputError(
            "An attack's epsilon and step must be fractions of the pixel range, between 0 and 1, "
            "and epsilon must be at least one level (1/255). For example, write 8 levels as 8/255."
        )
