"""Makes a series ready to be judged and timed: a cell, a recurrence or a whole model."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch

from rnnbench.cases.case import CELLS
from rnnbench.cases.series import DTYPES, MODEL_CELL, Series
from rnnbench.cases.variant_names import FORMS
from rnnbench.cases.workloads import TIMED_WIDTH, fingerprint, workload_case
from rnnbench.errors import UsageError
from rnnbench.judge.check import check
from rnnbench.judge.models import check_model, program_of
from rnnbench.judge.recurrent import timed_program
from rnnbench.judge.report import Report
from rnnbench.judge.running.calling import Subject
from rnnbench.judge.running.nests import Inputs
from rnnbench.judge.running.placing import moved
from rnnbench.judge.running.triton_interpreter import interpret_triton
from rnnbench.judge.sweeping import check_at
from rnnbench.measure.passes import Steps, layer_step, program_step
from rnnbench.measure.plan import REFERENCE, Plan
from rnnbench.measure.project import length_and_batch
from rnnbench.measure.targets import for_recurrence, instantiate, load_recurrence, load_target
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
        return _model(found(), device, dtype)  # type: ignore[operator]
    if shape and series.cell in CELLS and (own or found in VARIANTS):
        case = workload_case(series.cell, shape)
        impl = instantiate(found, case)
        return Ready(
            partial(check, impl, case, device=device, dtype=dtype),
            partial(layer_step, Subject(impl, case, device, dtype)),
            fingerprint(case.given()),
        )
    if shape and (":" in cell or cell in FORMS):
        recurrence = load_recurrence(cell, root, TIMED_WIDTH, installed)
        impl = _reference(recurrence) if found == REFERENCE else for_recurrence(found, cell)
        return _recurrence(impl, recurrence, *length_and_batch(shape), device, dtype)
    raise NotImplementedError(_UNKNOWN)


def _reference(recurrence: Recurrence) -> Callable[..., Any]:
    if recurrence.reference is None:
        raise NotImplementedError("this recurrence has no reference")
    # As another object, it is compared with itself in float64, and not with finite differences.
    return partial(recurrence.reference)


def _recurrence(
    impl: Any,
    recurrence: Recurrence,
    seq_len: int,
    batch: int,
    device: torch.device,
    dtype: torch.dtype,
) -> Ready:
    if recurrence.seq_lens and seq_len not in recurrence.seq_lens:
        lengths = ", ".join(map(str, recurrence.seq_lens[-8:]))
        raise NotImplementedError(f"its seq_lens lack {seq_len}; measure one of {lengths}")
    program, inputs = timed_program(impl, recurrence, seq_len, batch, device, dtype)

    def steps(training: bool) -> Any:
        if training and not recurrence.gradients:
            raise NotImplementedError("its recurrence has gradients=False")
        return program_step(program, inputs, impl, training)

    return Ready(
        partial(check_at, impl, recurrence, seq_len, batch, device, dtype),
        steps,
        fingerprint({name: list(tensor.shape) for name, tensor in inputs.tensors().items()}),
    )


def _model(made: Any, device: torch.device, dtype: torch.dtype) -> Ready:
    if isinstance(made, (tuple, list)):
        made = {"model": made[0], "inputs": made[1:]}
    if not isinstance(made, dict) or not {"model", "inputs"} <= made.keys():
        raise UsageError("a model's function returns (model, *inputs), or a dict with those keys")
    inputs = made["inputs"] if isinstance(made["inputs"], (tuple, list)) else [made["inputs"]]
    module, loss = made["model"].to(device, dtype), made.get("loss")
    given = Inputs.of(module, tuple(inputs), {})
    program = program_of(module, given, loss)
    given = moved(program, given, device, dtype)
    judge = partial(check_model, module, *given.values.values(), loss=loss)
    return Ready(judge, partial(program_step, program, given, module))
