"""Data sets, conditions and manifests: the contract between builder, evaluator and trainer."""

from typing import TYPE_CHECKING

from manifests.exports import lazy_exports

if TYPE_CHECKING:
    from manifests.benchmark import Benchmark, open_benchmark
    from manifests.conditions import CONDITIONS, CORRUPTIONS, Condition
    from manifests.errors import InputError, InputWarning
    from manifests.verification import Finding, verify

__all__ = [
    "CONDITIONS",
    "CORRUPTIONS",
    "Benchmark",
    "Condition",
    "Finding",
    "InputError",
    "InputWarning",
    "open_benchmark",
    "verify",
]

__getattr__ = lazy_exports(
    __name__,
    benchmark=["Benchmark", "open_benchmark"],
    conditions=["CONDITIONS", "CORRUPTIONS", "Condition"],
    errors=["InputError", "InputWarning"],
    verification=["Finding", "verify"],
)
