"""The causes that the results themselves show, with no further run."""

from typing import Any

import numpy as np

from rnnbench.cases.arrays import Arrays
from rnnbench.judge.discrepancy import Results, largest
from rnnbench.judge.running.session import Run
from rnnbench.verdicts import Cause


def common_factor(got: Results, exact: Arrays, allowed: dict[str, float]) -> float | None:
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


def plain_cause(got: Run, exact: Run, allowed: dict[str, float]) -> tuple[Cause, str]:
    """`allowed` has the error that rounding explains, for each tensor that is beyond it."""
    values: Any = {name: got.results[name] for name in allowed}
    if broken := [n for n, v in values.items() if v is not None and not np.isfinite(v).all()]:
        return "non-finite", f"NaN or infinity in {', '.join(broken)}."
    if outputs := [name for name in allowed if name in got.outputs]:
        return "forward-mismatch", f"These differ from the exact answer: {', '.join(outputs)}."
    if silent := [name for name, value in values.items() if value is None or not value.any()]:
        return "missing-gradient", f"Absent or all zero: {', '.join(silent)}."
    names = ", ".join(name.removeprefix("grad_") for name in allowed)
    if factor := common_factor(values, exact.results, allowed):  # type: ignore[arg-type]
        return "scaled-gradient", f"The gradients of {names} are {factor:.6g} times the true ones."
    return "backward-mismatch", f"The outputs agree, and the gradients of {names} do not."
