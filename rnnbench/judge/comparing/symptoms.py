"""What the results themselves show of a difference, with no further run."""

from collections.abc import Mapping

import numpy as np

from rnnbench.cases.gradient import is_gradient, tensor_of
from rnnbench.judge.discrepancy import Figures, Results, largest, not_finite, or_zero
from rnnbench.judge.evidence import Broken

DIFFER = "These differ from the exact answer"


def symptom(got: Results, exact: Results, allowed: Mapping[str, float], figures: Figures) -> Broken:
    """`allowed` has the error that rounding explains, for each tensor that is beyond it."""
    values, first = {name: got[name] for name in allowed}, next(iter(allowed))
    if broken := not_finite(values):
        return non_finite(broken, figures)
    if outputs := ", ".join(name for name in allowed if not is_gradient(name)):
        reason = f"{DIFFER}: {outputs}."
        return Broken("forward-mismatch", reason, figures, first)
    if silent := [name for name, value in values.items() if not or_zero(value).any()]:
        rest = ", ".join(tensor_of(name) for name in allowed if name not in silent)
        too = f" The gradients of {rest} are wrong too." if rest else ""
        reason = f"Absent or all zero: {', '.join(silent)}.{too}"
        return Broken("missing-gradient", reason, figures, first)
    names = ", ".join(map(tensor_of, allowed))
    if factor := _common_factor(values, exact, allowed):
        reason = f"The gradients of {names} are {factor:.6g} times the true ones."
        return Broken("scaled-gradient", reason, figures, first, details={"factor": factor})
    reason = f"The gradients of {names} are not those of the outputs."
    return Broken("backward-mismatch", reason, figures, first)


def non_finite(names: list[str], figures: Figures | None = None) -> Broken:
    return Broken("non-finite", f"NaN or infinity in {', '.join(names)}.", figures, names[0])


def _common_factor(got: Results, exact: Results, allowed: Mapping[str, float]) -> float | None:
    """The constant by which all tensors in `allowed` differ, each within its allowed error."""
    pairs = [(or_zero(got[name]), or_zero(exact[name]), error) for name, error in allowed.items()]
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
