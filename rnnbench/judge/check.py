"""`check`: an implementation against the exact answer."""

from dataclasses import replace
from typing import Any

import torch
from torch import nn

from rnnbench.cases.arrays import draw_arrays
from rnnbench.cases.case import Case
from rnnbench.cases.formats import format_of
from rnnbench.errors import UsageError, require_choice
from rnnbench.judge.cells import check_cell
from rnnbench.judge.exact.fit import Problem
from rnnbench.judge.report import Report
from rnnbench.judge.running.binding import Load, MisfitError, name_of
from rnnbench.judge.running.calling import Subject
from rnnbench.judge.running.devices import absence, describe_environment, parse_device
from rnnbench.judge.running.failures import failure_report
from rnnbench.judge.running.isolation import isolated
from rnnbench.judge.sweeping import check_recurrence
from rnnbench.recurrences.built_in import built_in
from rnnbench.recurrences.recurrence import Recurrence
from rnnbench.variants.registry import VARIANTS


def check(
    impl: Any,
    case: Case | Recurrence | str,
    *,
    device: str | torch.device = "cpu",
    dtype: str | torch.dtype | None = None,
    load: Load | None = None,
) -> Report:
    """Compare an implementation's outputs and gradients with the exact answer to `case`.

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
                report = check_cell(Subject(impl, case, place, cast, load), problem)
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
