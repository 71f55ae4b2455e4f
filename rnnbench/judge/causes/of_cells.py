"""Names a cause only where the oracle, under that hypothesis, reproduces the result."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rnnbench.cases.arrays import Arrays
from rnnbench.cases.formats import FORMATS
from rnnbench.cases.gradient import is_gradient, tensor_of
from rnnbench.judge.causes.locate import drift_by_step_and_row
from rnnbench.judge.causes.plain import Diagnosis, plain_diagnosis
from rnnbench.judge.discrepancy import Results, largest
from rnnbench.judge.exact.arithmetic import Noisy, Tf32
from rnnbench.judge.exact.fit import Fit, Problem
from rnnbench.judge.exact.oracle import Cut


@dataclass(frozen=True)
class Evidence:
    fit: Fit
    detached: frozenset[str] = frozenset()  # outputs that came back cut off from the graph
    rerun: Callable[[Arrays], Results] | None = None  # the implementation, on other numbers


def diagnose(evidence: Evidence) -> Diagnosis:
    fit = evidence.fit
    gradients_only = not set(fit.off) & set(fit.problem.case.output_names)
    experiments = _GRADIENT_EXPERIMENTS if gradients_only else _OUTPUT_EXPERIMENTS
    for experiment in experiments:
        if found := experiment(evidence):
            return found
    return _plain(fit)


def _plain(fit: Fit) -> Diagnosis:
    allowed = {name: fit.limit * fit.tensors[name].floor for name in fit.off}
    return plain_diagnosis(fit.got, fit.exact, allowed)


def _distance(got: Results, exact: Arrays) -> float:
    return sum(
        float(np.linalg.norm(exact[name] - (0.0 if value is None else value)))
        / (float(np.linalg.norm(exact[name])) or 1.0)
        for name, value in got.items()
    )


def _reproduces(fit: Fit, problem: Problem, got: Results) -> bool:
    """A floor costs several passes, so only a hypothesis that comes much nearer gets one."""
    gradients = len(got) > len(problem.case.output_names)
    exact = fit.solve(problem) if gradients else problem.trace.outputs
    if not _distance(got, exact) < 0.5 * _distance(got, fit.exact):
        return False
    trial = Fit(problem, got)
    return not trial.off and not trial.chaotic


def absent(fit: Fit) -> list[str]:
    """The gradients that are None or all zero, where the exact ones are not."""
    empty = [name for name, value in fit.got.items() if value is None or not value.any()]
    return [name for name in empty if is_gradient(name) and name in fit.off]


def _relu_at_zero(evidence: Evidence) -> Diagnosis | None:
    fit = evidence.fit
    if fit.kinks is None or not fit.kinks.at_zero.any() or evidence.detached:
        return None
    for slope in _slopes(fit):
        if _reproduces(fit, fit.problem.supposing(slope_at_zero=slope), fit.got):
            reason = (
                f"{fit.kinks.at_zero.sum():,} ReLU inputs are exactly 0, and the gradients are "
                f"those of slope {slope:.3g} there, where torch.relu takes 0."
            )
            return Diagnosis("relu-at-zero", reason, {"slope": slope})
    return None


def _slopes(fit: Fit) -> Iterator[float]:
    """The usual slopes, then the best one in [0, 1], by Gauss-Newton steps."""
    yield from (1.0, 0.5)
    names = [name for name in fit.off if fit.got[name] is not None]

    def flat(results: Any) -> np.ndarray:
        return np.concatenate([results[n].ravel() / (largest(fit.got[n]) or 1.0) for n in names])  # type: ignore[arg-type]

    def at(slope: float) -> np.ndarray:
        return flat(fit.solve(fit.problem.supposing(slope_at_zero=slope)))

    slope = 0.5
    for _ in range(20 if names else 0):
        here = at(slope)
        tangent = (at(slope + 1e-7) - here) / 1e-7
        move = float(tangent @ (flat(fit.got) - here) / (tangent @ tangent + 1e-300))
        slope, before = min(1.0, max(0.0, slope + min(0.2, max(-0.2, move)))), slope
        if abs(slope - before) < 1e-15:
            break
    yield slope


def _cut_in_time(evidence: Evidence) -> Diagnosis | None:
    fit, problem = evidence.fit, evidence.fit.problem
    if evidence.detached:  # their cotangents never entered
        silent = {f"grad_{name}": 0 * problem.arrays[f"grad_{name}"] for name in evidence.detached}
        problem = problem.supposing(arrays=problem.arrays | silent)
    # The initial state may lie on either side of the first cut.
    skipped = set(absent(fit)) & {"grad_h0", "grad_c0"}
    got = {name: value for name, value in fit.got.items() if name not in skipped}
    if "output" in evidence.detached or not set(fit.off) - skipped:
        return None
    for cut in _cuts(fit):
        if _reproduces(fit, problem.supposing(cut=cut), got):
            states = " and ".join(cut.states)
            if cut.every == 1:
                reason = f"No gradient crosses from a time step to the one before through {states}."
                return Diagnosis("detached-state", reason, {"states": list(cut.states)})
            reason = f"The gradient through {states} is cut every {cut.every} steps."
            return Diagnosis("truncated-bptt", reason, {"every": cut.every})
    return None


def _cuts(fit: Fit) -> Iterator[Cut]:
    case = fit.problem.case
    steps = case.seq_len
    periods = [(1, 1)] if steps > 1 else []
    drift = drift_by_step_and_row(fit, "grad_x")
    if drift is not None and "grad_x" not in fit.off:
        return
    if drift is not None and not case.bidirectional:
        # The last cut follows the last step whose input has a wrong gradient.
        last = int(np.flatnonzero(drift.max(axis=1) > fit.limit)[-1]) + 1
        periods += [(k, k) for k in range(2, min(last, steps - 1) + 1) if last % k == 0]
        if 1 < (k := steps - last) < last:  # chunks counted from the end
            periods.append((k, last % k or k))
        periods += [(k, 1) for k in range(2, last) if (last - 1) % k == 0]  # after steps 0, k, …
    else:
        periods += [(k, k) for k in range(2, min(steps, 65))]
    for states in dict.fromkeys([case.equations.states, *case.equations.states]):
        yield from (Cut(states, every, first) for every, first in periods)


def _missing_or_scaled(evidence: Evidence) -> Diagnosis | None:
    if evidence.detached:
        names = ", ".join(sorted(evidence.detached))
        return Diagnosis("missing-gradient", f"Cut off from the graph: {names}.")
    return found if (found := _plain(evidence.fit)).cause != "backward-mismatch" else None


def _tf32_products(evidence: Evidence) -> Diagnosis | None:
    """Errors of TF32 that are too one-sided, or too confined, to pass for ordinary rounding."""
    fit, problem = evidence.fit, evidence.fit.problem
    if problem.precision.name != "float32" or evidence.detached:
        return None
    # Once the outputs have moved, a ReLU's gradients depend on the side that each input took.
    got = fit.got if fit.only_gradients_off else {n: fit.got[n] for n in problem.case.output_names}
    for truncating in (True, False):
        r = Tf32(truncating, weights_only=fit.only_gradients_off)
        imitated = fit.solve(arithmetic=r)
        if _distance(got, imitated) < 0.7 * _distance(got, fit.exact):
            trial = Fit(problem.supposing(precision=FORMATS["tf32"]), fit.got)
            if not trial.off or trial.unsettled:
                what = "The weights' gradients are" if fit.only_gradients_off else "The result is"
                reason = f"{what} as accurate as TF32, not as float32."
                return Diagnosis("reduced-precision", reason, {"format": "tf32"})
    return None


def _narrow_sums(evidence: Evidence) -> Diagnosis | None:
    fit = evidence.fit
    if not set(map(tensor_of, fit.off)) <= fit.problem.case.weight_shapes().keys():
        return None
    precision = fit.problem.precision
    for narrow in [precision] if precision.narrow else [FORMATS["float16"], FORMATS["bfloat16"]]:
        trial = Fit(fit.problem.supposing(precision=narrow, narrow_sums=True), fit.got)
        if trial.drift < 3 and _behaves_as_rounding(evidence, trial):
            reason = (
                f"Only the weights' gradients are off, and by as much as when they are summed over "
                f"{fit.problem.case.seq_len} steps in {narrow.name}."
            )
            return Diagnosis("narrow-accumulation", reason, {"format": narrow.name})
    return None


def _reduced_precision(evidence: Evidence) -> Diagnosis | None:
    fit = evidence.fit
    if fit.only_gradients_off and evidence.rerun is None:
        return None  # without a second run, a slightly wrong derivative looks the same
    for narrow in (FORMATS[name] for name in ("float32", "tf32", "bfloat16")):
        if narrow.digits >= fit.problem.precision.digits:
            continue
        trial = Fit(fit.problem.supposing(precision=narrow), fit.got)
        # bfloat16 is only 8 times coarser than TF32, and must not pass for it.
        typical = np.median([tensor.drift for tensor in trial.tensors.values()])
        within = not trial.off and (narrow.name != "tf32" or typical < 0.95)
        if (within or trial.unsettled) and _behaves_as_rounding(evidence, trial):
            name = "TF32 or float16" if narrow.name == "tf32" else narrow.name
            reason = f"The result is as accurate as {name}, not as {fit.problem.precision.name}."
            return Diagnosis("reduced-precision", reason, {"format": narrow.name})
    return None


def _behaves_as_rounding(evidence: Evidence, trial: Fit) -> bool:
    """Rounding errors are spread over a tensor, and change when its inputs change slightly.

    The error of a small fault is as small, but it sits in a few elements or moves smoothly.
    """
    off, problem = evidence.fit.off, trial.problem
    name = max(off, key=lambda name: (trial.exact[name].size, trial.tensors[name].drift))
    error = trial.got[name] - trial.exact[name]
    if max(trial.tensors[name].drift for name in off) < 0.02 or _alike(error, trial.exact[name]):
        return False
    if evidence.rerun is None:
        return bool((np.abs(error) > 0.02 * largest(error)).sum() > 0.2 * error.size)
    noise, size = Noisy(problem.precision, 11).noise, 8 * problem.precision.roundoff
    arrays = {k: problem.dtype.round(a * (1 + size * noise(a))) for k, a in problem.arrays.items()}
    again = Fit(problem.supposing(arrays=arrays), evidence.rerun(arrays))
    repeated = again.got[name]
    return repeated is not None and not _alike(error, repeated - again.exact[name])


def _alike(a: np.ndarray, b: np.ndarray) -> bool:
    return bool(abs((a * b).sum()) > 0.95 * np.linalg.norm(a) * np.linalg.norm(b))


def _other_equations(evidence: Evidence) -> Diagnosis | None:
    fit, problem = evidence.fit, evidence.fit.problem
    gates = problem.case.equations.gates
    outputs = {name: fit.got[name] for name in problem.case.output_names}
    gated = [name for name in problem.case.weight_shapes() if "_hr_" not in name]
    forms = (False, True) if problem.case.equations.reset_before else (False,)
    trials = itertools.product(forms, map("".join, itertools.permutations(gates)))
    for reset_before, order in itertools.islice(trials, 1, None):
        arrays = dict(problem.arrays)
        for name in gated:
            blocks = np.split(arrays[name], len(gates))
            arrays[name] = np.concatenate([blocks[order.index(gate)] for gate in gates])
        if _reproduces(fit, problem.supposing(arrays=arrays, reset_before=reset_before), outputs):
            reset = "The reset gate is applied before the hidden matrix." * reset_before
            if order == gates:
                return Diagnosis("gru-reset-before", reset)
            reason = (
                f"The gates are read in the order {', '.join(order)} ({order}); "
                f"torch's is {', '.join(gates)}. {reset}"
            )
            return Diagnosis("gate-order", reason.strip(), {"order": order})
    return None


def _skipped_dropout(evidence: Evidence) -> Diagnosis | None:
    fit, case = evidence.fit, evidence.fit.problem.case
    outputs = {name: fit.got[name] for name in case.output_names}
    without = fit.problem.supposing(case=replace(case, dropout=0.0))
    if case.dropout and _reproduces(fit, without, outputs):
        reason = f"The outputs are those without dropout, though the rate is {case.dropout:g}."
        return Diagnosis("skipped-dropout", reason)
    return None


_OUTPUT_EXPERIMENTS = (_skipped_dropout, _other_equations, _tf32_products, _reduced_precision)
_GRADIENT_EXPERIMENTS = (
    _relu_at_zero,
    _cut_in_time,
    _missing_or_scaled,
    _tf32_products,
    _narrow_sums,
    _reduced_precision,
)
