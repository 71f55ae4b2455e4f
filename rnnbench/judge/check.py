"""`check`: an implementation against the exact answer to a case, or against a recurrence."""

import torch
from torch import nn

from rnnbench.cases.case import Case
from rnnbench.cases.formats import format_of
from rnnbench.checks import Budget, Names, Scope
from rnnbench.errors import require_choice
from rnnbench.judge.cases import judge_case
from rnnbench.judge.recurrences import check_recurrence
from rnnbench.judge.report import Report
from rnnbench.judge.subjects.torch.binding import Load
from rnnbench.judge.subjects.torch.devices import parse_device
from rnnbench.judge.subjects.torch.nests import Function
from rnnbench.judge.sweep.reporting import report_of
from rnnbench.recurrences.built_in import built_in
from rnnbench.recurrences.recurrence import Recurrence
from rnnbench.variants.registry import VARIANTS


def check(
    impl: Function | str,
    case: Case | Recurrence | str,
    *,
    device: str | torch.device = "cpu",
    dtype: str | torch.dtype | None = None,
    load: Load | None = None,
    skip: Names = (),
    also: Names = (),
    budget: Budget | None = None,
) -> Report:
    """Compare an implementation's outputs and gradients with the exact answer to `case`.

    For a `Case`, `impl` is a variant's name, a layer module, a cell module, or a function
    `impl(x, state, weights) -> (output, state)`. For a module with parameter names of its own,
    `load(weights)` returns its parameters by name as torch expressions of torch's weights.
    For a `Recurrence` or a built-in one's name, `impl` is a function or a module of its inputs.

    `skip` names what the code doesn't promise, as `report.checked` does. `also` adds
    "second derivatives", "forward mode" or "vmap". For code that approximates on purpose, `budget`
    is the relative error that each tensor may have, or a function `(expected, got) -> bool`.
    """
    case = built_in(case) if isinstance(case, str) else case
    _require_arguments(impl, case, load)
    place, stored = parse_device(device), format_of(dtype or "float32")
    if isinstance(case, Case):
        return report_of(
            *judge_case(impl, case, place, stored, load, Scope.of(skip, also, (), budget))
        )
    assert not isinstance(impl, str)
    cast = getattr(torch, stored.name) if dtype else None
    return check_recurrence(impl, case, place, cast, Scope.of(skip, also, case.regimes, budget))


def _require_arguments(impl: object, case: Case | Recurrence, load: Load | None) -> None:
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
