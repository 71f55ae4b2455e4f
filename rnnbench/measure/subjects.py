"""Makes a series ready to be judged and timed: a cell, a recurrence or a whole model."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from rnnbench.cases.case import CELLS
from rnnbench.cases.formats import format_of
from rnnbench.cases.series import DTYPES, MODEL_CELL, Series
from rnnbench.cases.workloads import TIMED_WIDTH, fingerprint, workload_case
from rnnbench.checks import Scope
from rnnbench.errors import UsageError
from rnnbench.judge.cases import judge_case
from rnnbench.judge.models import code_of, judge_model
from rnnbench.judge.report import Report
from rnnbench.judge.series import check_at, series_report
from rnnbench.judge.subjects.draws import Size
from rnnbench.judge.subjects.inputs import Arguments
from rnnbench.judge.subjects.torch.code import FunctionCode
from rnnbench.judge.subjects.torch.drawing import Drawing
from rnnbench.judge.subjects.torch.isolation import isolated
from rnnbench.judge.subjects.torch.nests import arguments_for, is_inexact, mapped, named_tensors
from rnnbench.judge.subjects.torch.placing import moved
from rnnbench.judge.subjects.torch.tensors import converted
from rnnbench.judge.subjects.triton.switch import interpret_triton
from rnnbench.measure.passes import Steps, function_step, layer_step
from rnnbench.measure.plan import REFERENCE, Plan
from rnnbench.measure.project import length_and_batch
from rnnbench.measure.targets import for_recurrence, instantiate, load_recurrence, load_target
from rnnbench.recurrences.built_in import FORMS
from rnnbench.recurrences.recurrence import Recurrence
from rnnbench.variants.registry import VARIANTS

_UNKNOWN = "this commit does not know the series"


@dataclass(frozen=True)
class Ready:
    judge: Callable[[], Report]
    steps: Steps
    shape: str = ""  # a fingerprint of what it computes on


def prepare(plan: Plan, series: Series, device: torch.device) -> Ready:
    shape, own = plan.shape(series), plan.targets.get(series.variant)
    if series.dtype not in DTYPES or (shape is None and series.cell != MODEL_CELL):
        raise NotImplementedError(_UNKNOWN)
    dtype = getattr(torch, series.dtype)
    root = Path(os.environ.get("RNNBENCH_ROOT") or os.environ.get("ASV_CONF_DIR", "."))
    installed = bool(os.environ.get("RNNBENCH_INSTALLED"))
    cell = plan.recurrences.get(series.cell, series.cell)
    if plan.interpret_triton and device.type == "cpu" and (own or ":" in cell):
        interpret_triton()
    found = load_target(own, root, installed) if own else series.variant
    if series.cell == MODEL_CELL and own:
        return _model(found(), device, dtype, plan.scope(series))  # type: ignore[operator]
    if shape and series.cell in CELLS and (own or found in VARIANTS):
        case = workload_case(series.cell, shape)
        impl, scope = instantiate(found, case), plan.scope(series)
        return Ready(
            lambda: series_report(
                *judge_case(impl, case, device, format_of(dtype), None, scope, benchmark=True)
            ),
            partial(layer_step, impl, case, device, dtype),
            fingerprint(case.given()),
        )
    if shape and (":" in cell or cell in FORMS):
        recurrence = load_recurrence(cell, root, TIMED_WIDTH, installed)
        impl = _reference(recurrence) if found == REFERENCE else for_recurrence(found, cell)
        size, scope = Size(*length_and_batch(shape)), plan.scope(series, recurrence.regimes)
        return _recurrence(impl, recurrence, size, device, dtype, scope)
    raise NotImplementedError(_UNKNOWN)


def _reference(recurrence: Recurrence) -> Callable[..., Any]:
    if recurrence.reference is None:
        raise NotImplementedError("this recurrence has no reference")
    # As another object, it is compared with itself in float64, and not with finite differences.
    return partial(recurrence.reference)


def _recurrence(
    impl: Any,
    recurrence: Recurrence,
    size: Size,
    device: torch.device,
    dtype: torch.dtype,
    scope: Scope,
) -> Ready:
    if recurrence.seq_lens and size.seq_len not in recurrence.seq_lens:
        lengths = ", ".join(map(str, recurrence.seq_lens[-8:]))
        raise NotImplementedError(f"its seq_lens lack {size.seq_len}; measure one of {lengths}")
    code, given = timed_call(impl, recurrence, size, device, dtype)

    def steps(training: bool) -> Any:
        if training and not recurrence.gradients:
            raise NotImplementedError("its recurrence has gradients=False")
        return function_step(code, given, training)

    return Ready(
        partial(check_at, impl, recurrence, size, device, dtype, scope),
        steps,
        fingerprint({name: list(t.shape) for name, t in named_tensors(given.values).items()}),
    )


def timed_call(
    impl: Any, recurrence: Recurrence, size: Size, device: torch.device, dtype: torch.dtype | None
) -> tuple[FunctionCode, Arguments]:
    """With the inputs that `check_at` judges. A module is cast and moved in place."""
    code = FunctionCode(impl)
    code.module._apply(lambda t: converted(t, device, dtype))  # `to` would make complex real
    with isolated(device):
        given = Drawing.of(recurrence, code, device, dtype).arguments(size)

    def leaf(_: str, tensor: torch.Tensor) -> torch.Tensor:
        learns = recurrence.gradients and is_inexact(tensor)
        return converted(tensor, None, dtype).requires_grad_(learns)

    return code, mapped(given, leaf)


def _model(made: Any, device: torch.device, dtype: torch.dtype, scope: Scope) -> Ready:
    if isinstance(made, (tuple, list)):
        made = {"model": made[0], "inputs": made[1:]}
    if not isinstance(made, dict) or not {"model", "inputs"} <= made.keys():
        raise UsageError("a model's function returns (model, *inputs), or a dict with those keys")
    inputs = made["inputs"] if isinstance(made["inputs"], (tuple, list)) else [made["inputs"]]
    module, loss = made["model"].to(device, dtype), made.get("loss")
    given = arguments_for(module, inputs, {})
    given = moved(code := code_of(module, given, loss), given, device, dtype)
    return Ready(
        lambda: series_report(*judge_model(module, given, loss, scope)),
        partial(function_step, replace(code, given=None), given),
    )
