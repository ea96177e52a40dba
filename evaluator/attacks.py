"""Attacks under the L∞ norm. Each is a name and a loss, which `inference/attacking.py` climbs."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field, SerializeAsAny

from manifests.imaging.images import IGNORE
from manifests.support.errors import InputError, check_choice
from manifests.support.records import Record, validated

if TYPE_CHECKING:
    from torch import Tensor

EPSILON = 8 / 255
STEP = 2 / 255
ITERATIONS = (1, 5, 10)


class Attack(Record, ABC):
    """What every attack has. `epsilon` and `step` are shares of the range 0 to 255."""

    title: ClassVar[str]

    kind: str
    epsilon: Annotated[float, Field(gt=0, le=1)] = EPSILON
    step: Annotated[float, Field(gt=0, le=1)] = STEP
    iterations: Annotated[int, Field(ge=1)] = max(ITERATIONS)
    seed: Annotated[int, Field(ge=0)] = 0

    @property
    def name(self) -> str:
        """Such as `pgd_8_2_10_0`. It stands where a condition's name would."""
        levels = f"{self.epsilon * 255:g}_{self.step * 255:g}"
        return f"{self.kind}_{levels}_{self.iterations}_{self.seed}"

    @property
    def budget(self) -> str:
        """Such as `PGD 8/255, step 2/255`."""
        seed = f", seed {self.seed}" if self.seed else ""
        return f"{self.title} {self.epsilon * 255:g}/255, step {self.step * 255:g}/255{seed}"

    @abstractmethod
    def loss(self, logits: "Tensor", label: "Tensor", iteration: int) -> "Tensor":
        """What the attack raises on one image; see `PGD.loss`."""


class PGD(Attack):
    """Projected gradient descent on the cross-entropy (Madry et al. 2018), for `run(attack=…)`.

    Args:
        epsilon: The budget, as a share of the pixel range.
        step: Each iteration's step, likewise.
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
        from torch.nn import functional

        return functional.cross_entropy(logits, label, ignore_index=IGNORE, reduction="sum")


ATTACKS: dict[str, type[Attack]] = {"pgd": PGD}


def _of_its_kind(attack: Any) -> Any:
    return ATTACKS[attack["kind"]](**attack) if isinstance(attack, dict) else attack


StoredAttack = Annotated[SerializeAsAny[Attack], BeforeValidator(_of_its_kind)]


def chosen_attacks(
    attack: str | Attack | Iterable[Attack] | None,
    epsilon: float,
    step: float,
    iterations: Sequence[int],
    seed: int,
) -> list[Attack]:
    """The attacks that `run` is given: as objects, or as a kind with its four options."""
    if attack is None:
        return []
    if isinstance(attack, str):
        check_choice("attack", attack, ATTACKS)
        _check_budget(epsilon, step)
        options = {"epsilon": epsilon, "step": step, "seed": seed}
        kind = ATTACKS[attack]
        attacks = [validated(kind, options | {"iterations": n}, "The attack") for n in iterations]
    elif (epsilon, step, tuple(iterations), seed) != (EPSILON, STEP, ITERATIONS, 0):
        raise InputError("An attack object has its own epsilon, step, iterations and seed.")
    else:
        attacks = [attack] if isinstance(attack, Attack) else list(attack)
    for found in attacks:
        # A result stores only the kind, so another loss must not pass under a known one.
        if type(found) not in ATTACKS.values():
            raise InputError(f"{found!r} is not one of the attacks: give evaluator.PGD(…).")
        _check_budget(found.epsilon, found.step)
    return list({found.name: found for found in attacks}.values())


def _check_budget(epsilon: float, step: float) -> None:
    if not 1 / 255 - 1e-9 <= epsilon < 1 or not 0 < step < 1:
        raise InputError(
            "--epsilon and --step are shares of the pixel range, and the budget is at least one "
            "level: write 8 levels as 8/255."
        )
