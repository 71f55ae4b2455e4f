"""`check`: an implementation against the exact answer."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

from rnnbench.cases.arrays import draw_arrays
from rnnbench.cases.case import Case
from rnnbench.cases.formats import Format, format_of
from rnnbench.cases.variant_names import COMPILING
from rnnbench.errors import UsageError, require_choice
from rnnbench.judge.causes.clipping import clipped
from rnnbench.judge.causes.of_programs import VAGUE
from rnnbench.judge.exact.fit import Fit, Problem
from rnnbench.judge.laws.dropout import judge_training
from rnnbench.judge.laws.guards import guarded
from rnnbench.judge.report import Report
from rnnbench.judge.running.binding import Load, MisfitError, name_of, takes_case
from rnnbench.judge.running.calling import Subject
from rnnbench.judge.running.devices import absence, describe_environment, parse_device
from rnnbench.judge.running.failures import failure_report
from rnnbench.judge.running.isolation import isolated
from rnnbench.judge.running.modes import Unclamped
from rnnbench.judge.sweeping import check_recurrence
from rnnbench.judge.verdict import judge
from rnnbench.recurrences.built_in import built_in
from rnnbench.recurrences.recurrence import Recurrence
from rnnbench.variants.registry import VARIANTS
from rnnbench.variants.versions import uncompiled

CALLS = 3  # compilers change the graph after the first calls, and repeats expose kept state


def check(
    impl: Any,
    case: Case | Recurrence | str,
    *,
    device: str | torch.device = "cpu",
    dtype: str | torch.dtype | None = None,
    load: Load | None = None,
) -> Report:
    """Hold an implementation's outputs and gradients against the exact answer to `case`.

    For a `Case`, `impl` is a variant's name, a layer module, a cell module, or a function
    `impl(x, state, weights) -> (output, state)`. For a module with parameter names of its own,
    `load(weights)` returns its parameters by name as torch expressions of torch's weights.
    For a `Recurrence` or a built-in one's name, `impl` is a function or a module of its inputs.
    """
    case = built_in(case) if isinstance(case, str) else case
    _require_arguments(impl, case, load)
    place, stored = parse_device(device), format_of(dtype or "float32")
    cast = getattr(torch, stored.name)
    if isinstance(case, Case):
        problem = Problem(case, draw_arrays(case, stored), stored, stored)
    try:
        if reason := absence(place):
            raise NotImplementedError(reason)
        with isolated(place):
            if isinstance(case, Case):
                subject = Subject(impl, case, place, cast, load).accommodated(problem.arrays)
                report = _check(subject, replace(problem, precision=_precision(subject, stored)))
            else:
                report = check_recurrence(impl, case, place, cast if dtype else None)
    except (Exception, SystemExit) as error:
        if isinstance(error, MisfitError if isinstance(case, Case) else UsageError):
            raise
        report = failure_report(error)
    environment = report.environment or describe_environment(place)
    report = report.about(
        name_of(impl), format_of(report.dtype or stored.name), str(place), environment
    )
    return replace(report, case=case if isinstance(case, Case) else None)


def _require_arguments(impl: Any, case: Case | Recurrence, load: Load | None) -> None:
    if not isinstance(case, (Case, Recurrence)):
        raise TypeError(f"case must be an rnnbench.Case or Recurrence, got {type(case).__name__}")
    if isinstance(case, Recurrence) and (isinstance(impl, str) or load is not None):
        raise TypeError("a variant's name and load go with a Case; pass a function or a module")
    if isinstance(impl, str):
        require_choice("variant", impl, VARIANTS)
    elif isinstance(impl, type):
        raise TypeError(f"{impl.__name__} is a class; pass an instance of it")
    elif not callable(impl):
        raise TypeError(f"impl must be a variant's name, a module or a function, got {impl!r}")
    if load is not None and not (isinstance(impl, nn.Module) and callable(load)):
        raise TypeError("load is a function, and only for a module; others get the weights as is")


def _precision(subject: Subject, stored: Format) -> Format:
    narrowing = isinstance(subject.impl, str) and VARIANTS[subject.impl].precision
    return format_of(narrowing(subject.device, subject.dtype)) if narrowing else stored


def _check(subject: Subject, problem: Problem) -> Report:
    if not subject.case.has_random_dropout:
        return _against_oracle(subject, problem)
    plain = problem.supposing(case=replace(subject.case, dropout=0.0))
    if isinstance(subject.impl, nn.Module):
        # cuDNN has no backward pass in evaluation mode.
        quiet, backward = replace(subject, training=False), subject.device.type != "cuda"
        report = _against_oracle(quiet, plain, backward)
    elif isinstance(subject.impl, str) or takes_case(subject.impl):
        report = _against_oracle(replace(subject, case=plain.case), plain)
    else:
        reason = (
            "Its dropout can't be switched off. Give it a `case` parameter and read the rate there."
        )
        return judge_training(subject, plain) or Report("inconclusive", reason=reason)
    if not report:
        return replace(report, reason=f"With dropout off: {report.reason}")
    training = judge_training(subject, plain)
    if training is None or (report.cause == "relu-at-zero" and training.verdict == "inconclusive"):
        return report
    return replace(training, tensors={**report.tensors, **training.tensors})


def _against_oracle(subject: Subject, problem: Problem, backward: bool = True) -> Report:
    # The guards would have a compiler build further graphs, which takes minutes.
    compiles = subject.impl in COMPILING if isinstance(subject.impl, str) else False
    with subject.session(problem.arrays) as session:
        calls = [session.run(backward)]
        while len(calls) < CALLS and not calls[-1].mutated:
            calls.append(session.run(backward))
        environment = describe_environment(subject.device)
    report = judge(
        problem,
        [call.results for call in calls],
        detached=frozenset().union(*(call.detached for call in calls)) - _constant(subject.case),
        mutated=calls[-1].mutated,
        rerun=lambda arrays: subject.once(arrays, backward=backward).results,
        tf32_allowed=calls[-1].tf32_allowed,
    )
    if report and not compiles:
        report = guarded(
            report, partial(subject.session, problem.arrays), calls[-1], not subject.case.dropout
        )
    elif report.cause in (*VAGUE, "reduced-precision") and not (report or compiles):
        found = clipped(report, partial(_passes_under, subject, problem, backward))
        report = report if found is None else found
    worst = max(tensor.relative_error for tensor in report.tensors.values())
    if report and problem.precision != problem.dtype and worst < problem.precision.roundoff / 1000:
        raise NotImplementedError(f"nothing was computed in {problem.precision.name}")
    return replace(
        report, details={**report.details, "kernel": calls[-1].kernel}, environment=environment
    )


def _passes_under(subject: Subject, problem: Problem, backward: bool, lifted: Unclamped) -> bool:
    with uncompiled(), subject.session(problem.arrays) as session, lifted.modes[0], lifted.modes[1]:
        results = session.run(backward).results
    with np.errstate(all="ignore"):
        return not Fit(problem, results).off


def _constant(case: Case) -> set[str]:
    """The outputs that rightly have no graph: those behind which no tensor needs a gradient."""
    needed = {name.removeprefix("grad_") for name in case.result_shapes()} - set(case.output_names)
    return {"c_n"} if all("weight_hr" in name for name in needed) else set()
