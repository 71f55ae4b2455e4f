"""The causes that the results themselves show, with no further run."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rnnbench.cases.gradient import is_gradient, tensor_of
from rnnbench.judge.discrepancy import Results, Run, largest
from rnnbench.verdicts import Cause


@dataclass(frozen=True)
class Diagnosis:
    cause: Cause
    reason: str
    details: dict[str, Any] = field(default_factory=dict)


def common_factor(got: Results, exact: Results, allowed: dict[str, float]) -> float | None:
    """The constant by which all tensors in `allowed` differ, each within its allowed error."""
    pairs: Any = [(got[name], exact[name], error) for name, error in allowed.items()]
    if any(a is None or b is None for a, b, _ in pairs):
        return None
    if sum(np.count_nonzero(b) for _, b, _ in pairs) < 2:
        return None
    factor = float(
        sum((a * b).sum() for a, b, _ in pairs) / sum((b * b).sum() for _, b, _ in pairs)
    )
    fits = all(
        largest(a - factor * b) <= min(error * abs(factor), largest(a - b) / 3)
        for a, b, error in pairs
    )
    return factor if fits else None


def non_finite(results: Results) -> str:
    broken = [n for n, v in results.items() if v is not None and not np.isfinite(v).all()]
    return f"NaN or infinity in {', '.join(broken)}." * bool(broken)


def plain_diagnosis(got: Results, exact: Results, allowed: dict[str, float]) -> Diagnosis:
    """`allowed` has the error that rounding explains, for each tensor that is beyond it."""
    values = {name: got[name] for name in allowed}
    if broken := non_finite(values):
        return Diagnosis("non-finite", broken)
    if outputs := ", ".join(name for name in allowed if not is_gradient(name)):
        return Diagnosis("forward-mismatch", f"These differ from the exact answer: {outputs}.")
    if silent := [name for name, value in values.items() if value is None or not value.any()]:
        return Diagnosis("missing-gradient", f"Absent or all zero: {', '.join(silent)}.")
    names = ", ".join(map(tensor_of, allowed))
    if factor := common_factor(values, exact, allowed):
        reason = f"The gradients of {names} are {factor:.6g} times the true ones."
        return Diagnosis("scaled-gradient", reason, {"factor": factor})
    reason = f"The outputs agree, and the gradients of {names} do not."
    return Diagnosis("backward-mismatch", reason)


def plain_cause(got: Run, exact: Run, allowed: dict[str, float]) -> tuple[Cause, str]:
    found = plain_diagnosis(got.results, exact.results, allowed)
    return found.cause, found.reason
