"""Where in time, in the batch and among the gates a result is off."""

import numpy as np

from rnnbench.cases.series import HUGE
from rnnbench.judge.answers.oracle import time_major
from rnnbench.judge.answers.oracle_fit import OracleFit
from rnnbench.judge.discrepancy import Details

_MOST_POINTS = 16


def drift_by_step_and_row(fit: OracleFit, name: str) -> np.ndarray | None:
    """The (T, B) drift of `output` or `grad_x`; None where there is no such tensor."""
    got = fit.got.get(name)
    if got is None:
        return None
    errors = time_major(fit.problem.case, np.abs(got - fit.exact[name])).max(axis=2)
    return np.nan_to_num(errors / fit.tensors[name].floor, nan=HUGE).clip(max=HUGE)


def along_time(fit: OracleFit) -> dict[str, int | list[float]]:
    """The largest drift in each span of `stride` steps."""
    steps = fit.problem.case.seq_len
    stride = -(-steps // _MOST_POINTS)
    profile: dict[str, int | list[float]] = {"stride": stride}
    for name in ("output", "grad_x"):
        if (drift := drift_by_step_and_row(fit, name)) is not None:
            spans = np.maximum.reduceat(drift.max(axis=1), np.arange(0, steps, stride))
            profile[name] = [float(f"{value:.2g}") for value in spans]
    return profile


def locate(fit: OracleFit) -> tuple[str, Details]:
    """A few sentences on where the difference starts, and the same as data."""
    case, sentences = fit.problem.case, []
    details: Details = {}
    name = "output" if "output" in fit.off else "grad_x"
    drift = drift_by_step_and_row(fit, name)
    if name in fit.off and drift is not None:
        steps, rows = (np.flatnonzero(drift.max(axis=axis) > fit.limit) for axis in (1, 0))
        details["step"] = int(steps[0] if name == "output" else steps[-1])
        way = "onward" if name == "output" else "back"
        sentences.append(
            f"{name} is off from time step {details['step']} {way} (steps count from 0)."
        )
        if len(rows) < case.batch and len(rows) <= 4:
            details["rows"] = rows.tolist()
            sentences.append(f"Only these rows of the batch are off: {details['rows']}.")
    if fit.only_gradients_off and (gates := _gates(fit)):
        details["gates"] = gates
        sentences.append(f"The weights' error lies mostly in gate {' and '.join(gates)}.")
    return " ".join(sentences), details


def _gates(fit: OracleFit) -> list[str]:
    """The gates whose weight gradients are off by far more than the others', if there are such."""
    names = fit.problem.case.equations.gates
    errors, sizes = np.zeros(len(names)), np.zeros(len(names))
    for name in fit.off:
        if ("_ih_" in name or "_hh_" in name) and (got := fit.got[name]) is not None:
            errors += ((got - fit.exact[name]) ** 2).reshape(len(names), -1).sum(axis=1)
            sizes += (fit.exact[name] ** 2).reshape(len(names), -1).sum(axis=1)
    relative = np.sqrt(errors / np.maximum(sizes, 1e-300))
    worst = [gate for gate, value in zip(names, relative) if value > relative.max() / 2.5]
    return worst if len(worst) <= len(names) / 2 else []
