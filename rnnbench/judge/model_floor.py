"""A model's results against its own float64 run, with a floor found by nudging its numbers."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rnnbench.cases.arrays import Arrays
from rnnbench.cases.formats import Format
from rnnbench.judge.causes.of_cells import common_factor
from rnnbench.judge.discrepancy import Discrepancy, Results, beyond, is_blurred, largest, limit_for
from rnnbench.judge.exact.arithmetic import Noisy
from rnnbench.judge.model_run import Pass
from rnnbench.judge.report import Report


def misbehaviour(passes: Sequence[Pass], precision: Format) -> Report | None:
    """The faults that show in equal passes, with no exact answer."""
    first = passes[0]
    if first.mutated:
        return Report("wrong", "mutated-input", f"The call changed {', '.join(first.mutated)}.")
    for name, value in first.results.items():
        values = [0.0 if p.results.get(name) is None else p.results[name] for p in passes]
        if value is not None and np.isfinite(value).all():
            allowed = min(0.1, 1e4 * precision.roundoff) * _scale_among(first.results, name)
            if any(
                np.shape(v) not in ((), value.shape) or largest(v - value) > allowed for v in values
            ):
                reason = f"Equal calls gave different {name}, with the random state replayed."
                return Report("wrong", "nondeterministic", reason)
    return None


def non_finite(results: Results) -> list[str]:
    return [name for name, v in results.items() if v is not None and not np.isfinite(v).all()]


def _scale_among(results: Results, name: str) -> float:
    """A gradient that cancels, as a bias's before a normalisation does, has no scale of its own."""
    kin = [
        v
        for n, v in results.items()
        if v is not None and n[:5] == name[:5] and np.isfinite(v).all()
    ]
    own = 0.0 if (value := results[name]) is None else largest(value)
    most = max(map(largest, kin), default=0.0)
    return most if own < 1e-9 * most else max(own, 0.01 * most)


@np.errstate(all="ignore")
def against_float64(
    got: Results,
    solve: Callable[[Arrays], Results],
    point: Arrays,
    precision: Format,
    peer: Results | None = None,
) -> Report:
    """`solve` is the float64 run. `peer` is a run in `precision` that is known to be right."""
    solved: Any = solve(point)
    exact: Arrays = {name: solved[name] for name in solved if name in got}
    for name in [name for name in exact if solved[name] is None]:  # the loss doesn't depend on it
        exact[name] = np.zeros_like(point[name.removeprefix("grad_")])
    scales = {name: _scale_among(exact, name) for name in exact}
    floors = {name: 2 * precision.roundoff * scales[name] + precision.smallest for name in exact}
    limit = limit_for(precision)

    def widen(other: Results, share: float = 1.0) -> dict[str, Discrepancy]:
        for name, value in other.items():
            if name in floors and value is not None:
                floors[name] = max(floors[name], share * largest(value - exact[name]))
        return {name: Discrepancy.between(got[name], exact[name], floors[name]) for name in exact}

    tensors = widen(peer or {})
    # Opposite nudges cross every kink that rounding could have crossed. The larger ones are
    # scaled back, but a jump at a kink stays large enough to cover itself.
    for seed, size in enumerate((2, 2) if precision.narrow else (4, 32, 32)):
        if seed and not beyond(tensors, limit / 2):
            break
        r = Noisy(precision, seed)
        nudges = {n: size * r.gain * precision.roundoff * a * r.noise(a) for n, a in point.items()}
        for sign in (1, -1):
            moved = solve({name: point[name] + sign * nudges[name] for name in point})
            tensors = widen(moved, min(1, 4 / size) / r.gain)
    report = Report("ok", tensors=tensors, limit=limit)
    lost = [name for name in exact if not floors[name] <= 0.1 * scales[name] + precision.smallest]
    if any(not name.startswith("grad_") for name in lost):
        lost = list(exact)
    if off := [name for name in beyond(tensors, limit) if name not in lost or got[name] is None]:
        cause, reason = _cause(got, exact, {name: limit * floors[name] for name in off})
        return replace(report, verdict="wrong", cause=cause, reason=reason)
    telling = [name for name in exact if exact[name].size >= 16] or list(exact)
    vague = beyond(tensors, limit) + [
        n for n in telling if is_blurred(tensors[n], scales[n], precision)
    ]
    if vague:
        reason = (
            f"Rounding in {precision.name} alone moves {', '.join(vague[:4])} so far that a fault "
            "would pass unseen. Use a shorter sequence, other inputs or a wider dtype."
        )
        return replace(report, verdict="inconclusive", reason=reason)
    return report


def _cause(got: Results, exact: Arrays, allowed: dict[str, float]) -> tuple[str, str]:
    if broken := non_finite({name: got[name] for name in allowed}):
        return "non-finite", f"NaN or infinity in {', '.join(broken)}."
    if outputs := [name for name in allowed if not name.startswith("grad_")]:
        return "forward-mismatch", f"These differ from the float64 answer: {', '.join(outputs)}."
    names = ", ".join(name.removeprefix("grad_") for name in allowed)
    if silent := [name for name in allowed if (value := got[name]) is None or not value.any()]:
        return "missing-gradient", f"Absent or all zero: {', '.join(silent)}."
    if factor := common_factor(got, exact, allowed):
        return "scaled-gradient", f"The gradients of {names} are {factor:.6g} times the true ones."
    return "backward-mismatch", f"The outputs are right, and the gradients of {names} are not."
