"""From a cell's results, and the oracle's, to a verdict. It needs no torch."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rnnbench.cases.arrays import Arrays, draw_arrays
from rnnbench.cases.case import Case
from rnnbench.cases.formats import Format
from rnnbench.judge.causes.locate import along_time, locate
from rnnbench.judge.causes.of_cells import Evidence, diagnose
from rnnbench.judge.causes.plain import non_finite
from rnnbench.judge.discrepancy import Results, Run, largest
from rnnbench.judge.exact.fit import Fit, Problem
from rnnbench.judge.report import Report, Where
from rnnbench.verdicts import Cause, Verdict

_VAGUE = ("backward-mismatch", "reduced-precision", "narrow-accumulation")
_WAYS_OUT = "Use a shorter sequence, a smaller weight_scale or a wider dtype."


@np.errstate(all="ignore")
def judge(
    problem: Problem,
    runs: Sequence[Run],
    differentiable: frozenset[str] = frozenset(),
    rerun: Callable[[Arrays], Results] | None = None,
) -> Report:
    """`runs` are equal calls, and the worst is reported. The `differentiable` need a graph."""
    calls, mutated = [run.results for run in runs], runs[-1].mutated
    detached = differentiable & frozenset().union(*(run.detached for run in runs))
    distinct = [calls[0], *(call for call in calls[1:] if not _identical(call, calls[0]))]
    fit = max((Fit(problem, call) for call in distinct), key=lambda fit: fit.drift)
    report = Report(
        "ok", tensors=fit.tensors, limit=fit.limit, details={"along_time": along_time(fit)}
    ).noting(["values", *["gradients"] * fit.with_gradients])

    def found(verdict: Verdict, cause: Cause | None, reason: str, **details: object) -> Report:
        details = {**report.details, **details}
        order = [*problem.case.output_names, "grad_x", *fit.off]
        first = next((name for name in order if name in fit.off), None)
        placed: Any = details if first in ("output", "grad_x") else {}
        where = Where.of(
            problem.case.seq_len, first, placed.get("step"), placed.get("rows", [None])[0]
        )
        own = replace(report, verdict=verdict, cause=cause, reason=reason.strip(), details=details)
        return replace(own, where=where if verdict == "wrong" else None)

    if mutated:
        return found("wrong", "mutated-input", f"The call changed {', '.join(mutated)}.")
    none = [name for name in fit.off if fit.got[name] is None]
    if not (detached or none) and (doubt := _doubt(fit)):
        return found("inconclusive", None, doubt)
    if not fit.off and not detached:
        return report
    where, located = locate(fit)
    if broken := non_finite(fit.got):
        return found("wrong", "non-finite", f"{broken} {where}", **located)
    if unsteady := [name for name in fit.off if _varies(fit, name, distinct)]:
        reason = (
            f"Equal calls gave different {', '.join(unsteady)}, with the random state replayed."
        )
        return found("wrong", "nondeterministic", reason)
    diagnosis = diagnose(Evidence(fit, detached, rerun))
    by_flag = diagnosis.cause == "reduced-precision" and diagnosis.details["format"] == "tf32"
    if diagnosis.cause == "relu-at-zero" or (by_flag and runs[-1].tf32_allowed):
        return found("convention", diagnosis.cause, diagnosis.reason, **diagnosis.details)
    if fit.unsettled and diagnosis.cause in _VAGUE:
        reason = (
            "Many ReLU inputs are within rounding of 0, and the side that they took could explain "
            "the difference. Use a wider dtype, one layer or a smaller case."
        )
        return found("inconclusive", None, reason)
    reason = f"{diagnosis.reason} {where}"
    return found("wrong", diagnosis.cause, reason, **located, **diagnosis.details)


def judge_answer(case: Case, answer: Arrays, dtype: Format, precision: Format) -> Report:
    """Judge what another program computed, in `precision`, from a case exported in `dtype`."""
    if case.has_random_dropout:
        reason = "Another program's dropout masks can't be replayed. Use a dropout of 0 or 1."
        return Report("inconclusive", reason=reason, case=case, dtype=precision.name)
    problem = Problem(case, draw_arrays(case, dtype), dtype, precision)
    results = {n: answer[n].astype(np.float64) for n in case.result_shapes() if n in answer}
    report = replace(judge(problem, [Run(results)]), case=case, dtype=precision.name)
    lacking = results.keys() == set(case.output_names)
    return report.noting([], {"gradients": "the answer has none"} if lacking else {})


def _identical(a: Results, b: Results) -> bool:
    return all(np.array_equal(a[name], b[name]) for name in a)  # type: ignore[arg-type]


def _varies(fit: Fit, name: str, calls: Sequence[Results]) -> bool:
    values = [0 * fit.exact[name] if (value := call[name]) is None else value for call in calls]
    allowed = fit.limit * fit.tensors[name].floor
    return any(largest(value - values[0]) > allowed for value in values[1:])


def _doubt(fit: Fit) -> str:
    """Why this case can't tell right from wrong, if it can't."""
    precision = fit.problem.precision.name
    if fit.overflows:
        return f"The exact values come too near to what {precision} can hold. {_WAYS_OUT}"
    if set(fit.off) - set(fit.chaotic):
        return ""
    if names := fit.chaotic or fit.blurred:
        return (
            f"Rounding in {precision} alone moves {', '.join(names[:4])} so far that a fault would "
            f"pass unseen: the recurrence amplifies it. {_WAYS_OUT}"
        )
    if not fit.off and _recurrence_unseen(fit):
        return (
            f"The recurrent weights are so small that in {precision} no gradient through them "
            "shows, so a cut one would pass unseen. Use a larger weight_scale or a wider dtype."
        )
    return ""


def _recurrence_unseen(fit: Fit) -> bool:
    problem, case = fit.problem, fit.problem.case
    recurrent = [name for name in case.weight_shapes() if "weight_hh" in name]
    visible = 4 * fit.limit * problem.precision.roundoff
    if not fit.with_gradients or max(largest(problem.arrays[name]) for name in recurrent) > visible:
        return False
    cut = problem.supposing(arrays=problem.arrays | {n: 0 * problem.arrays[n] for n in recurrent})
    cut.__dict__["trace"] = problem.trace  # the same forward pass
    without = fit.solve(cut)
    # The initial state's gradient shows only the way into the first step.
    names = fit.tensors.keys() - {"grad_h0"}
    changes = (largest(without[n] - fit.exact[n]) / fit.tensors[n].floor for n in names)
    return case.seq_len > 1 and max(changes) < 2 * fit.limit
