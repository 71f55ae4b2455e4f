"""Makes a series ready to be judged and timed: a cell, a recurrence or a whole model."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import torch

from rnnbench.cases.case import CELLS
from rnnbench.cases.formats import format_of
from rnnbench.cases.series import DTYPES, MODEL_CELL, Series
from rnnbench.cases.variant_names import REFERENCE
from rnnbench.cases.workloads import TIMED_WIDTH, fingerprint, workload_case
from rnnbench.checks import GRADIENTS, Scope
from rnnbench.judge.cases import judge_case
from rnnbench.judge.models import code_of, judge_model
from rnnbench.judge.report import Report
from rnnbench.judge.series import SeriesCheck, check_at, series_check
from rnnbench.judge.subjects.cases import resized, size_of
from rnnbench.judge.subjects.draws import Size
from rnnbench.judge.subjects.inputs import Arguments
from rnnbench.judge.subjects.torch.cell import CellCode
from rnnbench.judge.subjects.torch.code import FunctionCode
from rnnbench.judge.subjects.torch.nests import arguments_for, named_tensors
from rnnbench.judge.subjects.torch.placing import moved
from rnnbench.judge.subjects.torch.tensors import placed
from rnnbench.judge.subjects.triton.switch import interpret_triton
from rnnbench.measure.models.example import Example
from rnnbench.measure.models.sizes import sizes_of
from rnnbench.measure.models.variant import ModelVariant
from rnnbench.measure.other_sizes import check_cell, check_over_lengths
from rnnbench.measure.passes import Steps, function_step, layer_step, timed_call
from rnnbench.measure.plan import Plan, Project
from rnnbench.measure.targets import for_recurrence, instantiate, load_recurrence, load_target
from rnnbench.measure.tracked import recurrence_sizes
from rnnbench.recurrences.built_in import FORMS, built_in
from rnnbench.recurrences.recurrence import Recurrence
from rnnbench.variants.registry import VARIANTS

_UNKNOWN = "this commit does not know the series"
_MOST_JUDGED = 2**26  # numbers in the states of all steps
_SHORTEST_JUDGED = 128  # steps: two chunks of the usual kernels


@dataclass(frozen=True)
class Ready:
    judge: Callable[[], SeriesCheck]
    steps: Steps
    shape: str = ""  # a fingerprint of what it computes on
    module: torch.nn.Module | None = None  # which holds its own weights
    check_other_sizes: Callable[[], Report] | None = None
    twin: Callable[[], torch.nn.Module] | None = None  # builds the module again
    at_length: Callable[[int], Steps] | None = None
    weights_size: Callable[[], int] | None = None  # of a model's variant, whose memory has them
    trains: bool = True


def prepare(
    plan: Plan, project: Project, series: Series, device: torch.device, folder: str = ""
) -> Ready:
    """All series of one run may keep files in the `folder`."""
    shape, target = plan.shape(series), [*plan.target(series), ""][0]
    if series.dtype not in DTYPES or (shape is None and series.cell != MODEL_CELL):
        raise NotImplementedError(_UNKNOWN)
    dtype = getattr(torch, series.dtype)
    cell = plan.recurrences.get(series.cell, [series.cell])[0]
    if plan.interpret_triton and device.type == "cpu" and (target or ":" in cell):
        interpret_triton()
    found: Any = load_target(target, project) if target else series.variant
    if series.is_model_variant and target:
        variant = (
            load_target(plan.own_variant(series)[0], project, reuse=True)
            if plan.own_variant(series)
            else series.variant
        )
        return _model_variant(
            Example.made_by(found), variant, device, dtype, scope_of(plan, series), folder
        )
    if series.cell == MODEL_CELL and target:
        return _model(found, device, dtype, scope_of(plan, series))
    if shape and series.cell in CELLS and (target or found in VARIANTS):
        case = workload_case(series.cell, shape)
        impl, scope = instantiate(found, case), scope_of(plan, series)
        return Ready(
            lambda: series_check(
                *judge_case(impl, case, device, format_of(dtype), None, scope, benchmark=True)
            ),
            partial(layer_step, impl, case, device, dtype),
            fingerprint(case.given()),
            trains=CellCode(impl).has_gradients,
            check_other_sizes=partial(check_cell, found, case, device, dtype, scope),
            at_length=lambda n: partial(
                layer_step, impl, resized(case, size_of(case)._replace(seq_len=n)), device, dtype
            ),
        )
    if shape and (":" in cell or cell in FORMS):
        sizes = recurrence_sizes(cell, shape)
        recurrence = load_recurrence(
            cell, project, sizes.get("width", TIMED_WIDTH), sizes.get("heads")
        )
        impl = _reference(recurrence) if found == REFERENCE else for_recurrence(found, cell)
        scope = scope_of(plan, series, recurrence.regimes)
        usual = recurrence if ":" in cell else built_in(cell)
        return replace(
            _recurrence(impl, recurrence, sizes, device, dtype, scope),
            check_other_sizes=partial(
                check_over_lengths, impl, usual, recurrence, device, dtype, scope
            ),
        )
    raise NotImplementedError(_UNKNOWN)


def scope_of(plan: Plan, series: Series, regimes: Iterable[str] | None = None) -> Scope:
    budget = plan.budget(str(series))
    if isinstance(budget, str):
        loaded = load_target(budget, Project(os.path.dirname(budget)), reuse=True)
        return replace(plan.scope(series, regimes), budget=loaded)
    return replace(plan.scope(series, regimes), budget=budget)


def _reference(recurrence: Recurrence) -> Callable[..., Any]:
    if recurrence.reference is None:
        raise NotImplementedError("this recurrence has no reference")
    # As another object, it is compared with itself in float64, and not with finite differences.
    return partial(recurrence.reference)


def _recurrence(
    impl: Any,
    recurrence: Recurrence,
    sizes: Mapping[str, int],
    device: torch.device,
    dtype: torch.dtype,
    scope: Scope,
) -> Ready:
    size, judged = Size(sizes["seq_len"], sizes["batch"]), _size_to_judge(sizes)
    if reason := refused_length(recurrence, size.seq_len):
        raise NotImplementedError(reason)
    code, given = timed_call(impl, recurrence, size, device, dtype)

    def steps(call: tuple[FunctionCode, Arguments], training: bool) -> Any:
        if training and not recurrence.gradients:
            raise NotImplementedError("its recurrence has gradients=False")
        return function_step(*call, training)

    def judge() -> SeriesCheck:
        found = check_at(impl, recurrence, judged, device, dtype, scope)
        if judged == size:
            return found
        smaller = f"Judged at {judged.seq_len} steps and {judged.batch} rows, and timed at more."
        reason = f"{found.report.reason} {smaller}".strip()
        return found._replace(report=replace(found.report, reason=reason))

    def at_length(length: int) -> Steps:
        if reason := refused_length(recurrence, length):
            raise NotImplementedError(reason)
        return partial(steps, timed_call(impl, recurrence, Size(length, size.batch), device, dtype))

    shapes = {name: list(t.shape) for name, t in named_tensors(given.values).items()}
    usual = partial(steps, (code, given))
    trains = recurrence.gradients and code.has_gradients
    return Ready(judge, usual, fingerprint(shapes), code.module, at_length=at_length, trains=trains)


def refused_length(recurrence: Recurrence, seq_len: int) -> str:
    if not recurrence.seq_lens or seq_len in recurrence.seq_lens:
        return ""
    lengths = ", ".join(map(str, recurrence.seq_lens[-8:]))
    return f"its seq_lens lack {seq_len}; measure one of {lengths}"


def _size_to_judge(sizes: Mapping[str, int]) -> Size:
    """The exact answer keeps every step's state in float64, which for a GPU's sizes is too much."""
    seq_len, batch = sizes["seq_len"], sizes["batch"]
    state = 2 * sizes.get("heads", 2) * sizes.get("width", TIMED_WIDTH) ** 2
    if not sizes.keys() & {"width", "heads"} or seq_len * batch * state <= _MOST_JUDGED:
        return Size(seq_len, batch)
    batch = min(batch, 2)
    while seq_len * batch * state > _MOST_JUDGED and seq_len > _SHORTEST_JUDGED:
        seq_len //= 2
    return Size(seq_len, batch)


def _placed(example: Example, device: torch.device, dtype: torch.dtype | None) -> Example:
    module = placed(example.model, device, dtype)
    given = arguments_for(module, example.inputs, {})
    given = moved(code_of(module, given, example.loss), given, device, dtype)
    return replace(example, inputs=tuple(given.values.values()))


def _model(function: Any, device: torch.device, dtype: torch.dtype, scope: Scope) -> Ready:
    made = Example.made_by(function)
    example = _placed(made, device, dtype)
    module, given = example.model, arguments_for(example.model, example.inputs, {})
    code = FunctionCode(module, example.loss)
    sizes = cache(lambda: sizes_of(replace(example, model=example.copy().eval())))

    def at_length(length: int) -> Steps:
        inputs = arguments_for(module, sizes().at_length(length), {})
        return partial(function_step, replace(code, loss=None), inputs)

    return Ready(
        lambda: series_check(*judge_model(module, given, example.loss, scope)),
        partial(function_step, code, given),
        module=module,
        twin=lambda: placed(Example.made_by(function).model, None, dtype),
        at_length=at_length,
    )


def _model_variant(
    made: Example, variant: Any, device: torch.device, dtype: torch.dtype, scope: Scope, folder: str
) -> Ready:
    """A model that is in that dtype stays as it is, with whatever it keeps in another."""
    example = _placed(made, device, None if made.dtype == dtype else dtype)
    example.model.eval()
    subject = ModelVariant(example, variant, scope, folder)
    return Ready(
        subject.judge,
        subject.steps,
        check_other_sizes=subject.check_other_sizes,
        at_length=subject.at_length,
        weights_size=subject.weights_size,
        trains=variant != "onnxruntime" and GRADIENTS not in scope.skip,
    )
