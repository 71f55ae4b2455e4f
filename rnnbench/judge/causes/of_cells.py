"""Hypotheses about one of torch's cells. One holds if the oracle, under it, gives the result."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from rnnbench.judge.answers.locate import drift_by_step_and_row
from rnnbench.judge.answers.oracle import Cut, Slip
from rnnbench.judge.answers.oracle_fit import OracleFit, Problem
from rnnbench.judge.causes.failure import Explanation, Failure
from rnnbench.judge.discrepancy import Results, distance, or_zero

_RESET_BEFORE = "The reset gate is applied before the hidden matrix."


def _reproduces(fit: OracleFit, problem: Problem, got: Results) -> bool:
    """A floor costs several passes, so only a hypothesis that comes much nearer gets one."""
    gradients = len(got) > len(problem.case.output_names)
    exact = fit.solve(problem) if gradients else problem.trace.outputs
    if not distance(got, exact) < 0.5 * distance(got, fit.exact):
        return False
    trial = OracleFit(problem, got)
    return not trial.off and not trial.chaotic


def _outputs(fit: OracleFit) -> Results:
    return {name: fit.got[name] for name in fit.problem.case.output_names}


def skipped_dropout(failure: Failure) -> Explanation | None:
    if not (fit := failure.oracle) or not (case := fit.problem.case).dropout:
        return None
    if not _reproduces(fit, fit.problem.supposing(case=replace(case, dropout=0.0)), _outputs(fit)):
        return None
    return Explanation(
        f"The outputs are those without dropout, though the rate is {case.dropout:g}."
    )


def gru_reset_before(failure: Failure) -> Explanation | None:
    if not (fit := failure.oracle) or not fit.problem.case.equations.reset_before:
        return None
    problem = fit.problem.supposing(slip=Slip(reset_before=True))
    return Explanation(_RESET_BEFORE) if _reproduces(fit, problem, _outputs(fit)) else None


def gate_order(failure: Failure) -> Explanation | None:
    if not (fit := failure.oracle):
        return None
    problem, cell = fit.problem, fit.problem.case.equations
    gated = [name for name in problem.case.weight_shapes() if "_hr_" not in name]
    orders = ["".join(order) for order in itertools.permutations(cell.gates)][1:]
    for reset_before, order in itertools.product({False, bool(cell.reset_before)}, orders):
        arrays = dict(problem.arrays)
        for name in gated:
            blocks = np.split(arrays[name], len(order))
            arrays[name] = np.concatenate([blocks[order.index(gate)] for gate in cell.gates])
        other = problem.supposing(arrays=arrays, slip=Slip(reset_before))
        if _reproduces(fit, other, _outputs(fit)):
            reason = (
                f"The gates are read in the order {', '.join(order)} ({order}); "
                f"torch's is {', '.join(cell.gates)}. {_RESET_BEFORE if reset_before else ''}"
            )
            return Explanation(reason.strip(), {"order": order})
    return None


def reversed_output(failure: Failure) -> Explanation | None:
    if not (fit := failure.oracle) or not fit.problem.case.bidirectional:
        return None
    slips = Slip(reversed="own"), Slip(reversed="all")
    if not any(_reproduces(fit, fit.problem.supposing(slip=slip), _outputs(fit)) for slip in slips):
        return None
    return Explanation("The backward direction's outputs are in reverse order of time.")


def padding_leak(failure: Failure) -> Explanation | None:
    """By the first layer's final states. Later ones depend on what it left in the padding."""
    if not (fit := failure.oracle) or (case := fit.problem.case).lengths is None:
        return None

    def left(exact: Results) -> float:
        got, theirs = (
            {name: or_zero(results[name])[: case.directions] for name in case.output_names[1:]}
            for results in (fit.got, exact)
        )
        return distance(got, theirs)

    said = "The state runs on through the padding.", "The backward direction starts in the padding."
    for sides in [(0,), (1,), (0, 1)] if case.bidirectional else [(0,)]:
        for zeros in (False, True):
            problem = fit.problem.supposing(slip=Slip(through_padding=sides, zero_padding=zeros))
            if left(problem.trace.outputs) < 0.05 * left(fit.exact):
                return Explanation(" ".join(said[side] for side in sides))
    return None


def cut_in_time(failure: Failure) -> Cut | None:
    if not (fit := failure.oracle) or not fit.only_gradients_off:
        return None
    detached = failure.judged.run(failure.inputs, failure.how).seen.detached
    silent = {f"grad_{name}": 0 * fit.problem.arrays[f"grad_{name}"] for name in detached}
    problem = fit.problem.supposing(arrays=fit.problem.arrays | silent)  # those never entered
    # The initial state may lie on either side of the first cut.
    skipped = {n for n in ("grad_h0", "grad_c0") if n in fit.off and not or_zero(fit.got[n]).any()}
    got = {name: value for name, value in fit.got.items() if name not in skipped}
    if "output" in detached or not set(fit.off) - skipped:
        return None
    return next((c for c in _cuts(fit) if _reproduces(fit, problem.supposing(cut=c), got)), None)


def _cuts(fit: OracleFit) -> Iterator[Cut]:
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
