"""Measures one metric of one series, inside a process that asv started for it."""

import gc
import os
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch

from rnnbench.cases.case import CELLS
from rnnbench.cases.gradient import is_gradient
from rnnbench.cases.series import DTYPES, ERROR_METRICS, MODEL_CELL, Metric, Series
from rnnbench.cases.variant_names import COMPILING
from rnnbench.cases.workloads import WORKLOADS, fingerprint
from rnnbench.errors import UsageError
from rnnbench.hardware import thread_count
from rnnbench.judge.check import check
from rnnbench.judge.models import check_model, program_of
from rnnbench.judge.report import Report
from rnnbench.judge.running.calling import Subject
from rnnbench.judge.running.devices import DeviceError, absence, describe_environment, parse_device
from rnnbench.judge.running.failures import failure_report
from rnnbench.judge.running.nests import Inputs
from rnnbench.judge.running.placing import moved
from rnnbench.measure import timing
from rnnbench.measure.memory import added_peak
from rnnbench.measure.passes import Steps, layer_step, model_step
from rnnbench.measure.plan import METHOD, MODEL_CHECK, OWN_METHODS, SLOW_SECONDS, Plan
from rnnbench.measure.targets import instantiate, load_target
from rnnbench.measure.turns import take_turns
from rnnbench.store.entries import Entry, Measurement
from rnnbench.variants.registry import VARIANTS
from rnnbench.variants.versions import import_lazy_parts
from rnnbench.verdicts import STATUS

_NO_SUCH_ERROR: Measurement = {
    "verdict": "unsupported",
    "reason": "this check yields no such error",
}


@dataclass(frozen=True)
class _Ready:
    judge: Callable[[], Report]
    steps: Steps
    shape: str = ""


def preload(plan: Plan) -> None:
    """Runs before forking, so it must start neither CUDA nor a thread."""
    variants = {Series.parse(series).variant for series in plan.series}
    import_lazy_parts(with_dynamo=bool(variants & {"checkpointed", *COMPILING}))
    describe_environment(torch.device("cpu"))
    gc.freeze()  # or each fork's first collection would touch, and so copy, every object


def measure(plan: Plan, metric: Metric, series_id: str) -> Entry:
    """An entry of the stored record. One judgement gives all three error metrics."""
    series = Series.parse(series_id)
    device = parse_device(series.device)
    _settle_torch()
    entry: Entry = {"method": METHOD, "own_methods": OWN_METHODS}
    entry["environment"] = describe_environment(device)
    if series.variant in plan.targets:  # what a command needs to measure it again
        entry |= {
            "target": plan.targets[series.variant],
            "case": plan.workloads.get(series.workload),
        }
    try:
        if reason := absence(device):
            entry["absent"] = True
            raise NotImplementedError(reason)
        ready = _prepare(plan, series, device)
        if metric not in ERROR_METRICS:
            return entry | {"metrics": _costs(ready, metric, device)}
        entry["shape"] = ready.shape
        report = ready.judge()
    except Exception as error:
        report = failure_report(error)
        entry["device_failed"] = isinstance(error, DeviceError)
    if metric not in ERROR_METRICS:
        return entry | {"metrics": {metric: {"verdict": report.verdict, "reason": report.reason}}}
    entry |= _judgement(report)
    if series.cell == MODEL_CELL:
        entry["metrics"] = {n: own | {"shape": MODEL_CHECK} for n, own in entry["metrics"].items()}
    return entry


def measure_in_turns(plan: Plan, series_id: str, address: str) -> None:
    series = Series.parse(series_id)
    device = parse_device(series.device)
    _settle_torch()
    take_turns(_prepare(plan, series, device).steps, timing.synchroniser(device), address)


def _settle_torch() -> None:
    torch.set_num_threads(thread_count())
    torch.manual_seed(0)


def _prepare(plan: Plan, series: Series, device: torch.device) -> _Ready:
    known = (
        series.cell in (*CELLS, MODEL_CELL)
        and series.variant in (*VARIANTS, *plan.targets)
        and (series.workload in (*WORKLOADS, *plan.workloads) or series.cell == MODEL_CELL)
        and series.dtype in DTYPES
    )
    if not known:
        raise NotImplementedError("this commit does not know the series")
    root = Path(os.environ.get("RNNBENCH_ROOT") or os.environ.get("ASV_CONF_DIR", "."))
    installed = bool(os.environ.get("RNNBENCH_INSTALLED"))
    found = load_target(plan.targets.get(series.variant, series.variant), root, installed)
    dtype = getattr(torch, series.dtype)
    if series.cell == MODEL_CELL:
        return _model(found(), device, dtype)
    case = plan.case(series)
    impl = instantiate(found, case)
    return _Ready(
        partial(check, impl, case, device=device, dtype=dtype),
        partial(layer_step, Subject(impl, case, device, dtype)),
        fingerprint(case),
    )


def _model(made: Any, device: torch.device, dtype: torch.dtype) -> _Ready:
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
    return _Ready(judge, partial(model_step, program, given))


def _costs(ready: _Ready, metric: Metric, device: torch.device) -> dict[str, Measurement]:
    wait = timing.synchroniser(device)
    if metric == "compile_time":
        return {metric: {"value": _compile_time(ready, wait)}}
    if metric == "memory":
        with ready.steps(True) as train:
            for _ in range(timing.WARM_CALLS):
                train()
            return {metric: {"value": added_peak(train, device)}}
    found: dict[str, Measurement] = {metric: _round(ready, metric, wait)}
    # Starting a process costs more than a short round, so inference comes along with training.
    if metric == "train_time" and found[metric]["value"] < SLOW_SECONDS:
        with suppress(Exception):  # it is then asked for alone, and reported
            found["inference_time"] = _round(ready, "inference_time", wait)
    return found


def _round(ready: _Ready, metric: Metric, wait: timing.Wait) -> Measurement:
    with ready.steps(metric == "train_time") as step:
        try:
            gc.disable()
            timed = timing.time_round(step, wait)
        finally:
            gc.enable()
    return {
        "value": min(timed.samples),
        "number": timed.number,
        "rounds": [timed.samples],
        "yardsticks": [timed.pace],
    }


def _compile_time(ready: _Ready, wait: Callable[[], None]) -> float:
    """Building and the first training steps, with an empty cache, less those steps once warm."""
    with tempfile.TemporaryDirectory(dir=".", ignore_cleanup_errors=True) as cache:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = os.path.abspath(cache)
        start = time.perf_counter()
        with ready.steps(True) as train:
            timing.sample(train, wait, timing.WARM_CALLS)
            cold = time.perf_counter() - start
            warm = min(timing.sample(train, wait) for _ in range(timing.SAMPLES))
    return max(0.0, cold - timing.WARM_CALLS * warm)


def _judgement(report: Report) -> Entry:
    details = dict(report.details)
    entry: Entry = {
        "verdict": report.verdict,
        "cause": report.cause,
        "reason": report.reason,
        "kernel": details.pop("kernel", None),
    }
    if report.environment:  # as it was inside a variant's switches
        entry["environment"] = report.environment
    if report.verdict in STATUS:
        return entry | {
            "metrics": {metric: {"verdict": report.verdict} for metric in ERROR_METRICS}
        }
    keys = ("error", "floor", "relative_error")
    tensors = {name: [float(f"{t[key]:.3g}") for key in keys] for name, t in report.tensors.items()}
    entry["report"] = {"limit": report.limit, "tensors": tensors, "details": details}
    if report.cause:
        entry["report"]["advice"] = report.advice
    values = {"drift": report.drift}
    for metric, of_gradients in (("grad_error", True), ("output_error", False)):
        kind = [t for name, t in report.tensors.items() if is_gradient(name) == of_gradients]
        if kind or not report.tensors:
            values[metric] = max((tensor.relative_error for tensor in kind), default=report.drift)
    entry["metrics"] = {
        metric: {"value": values[metric]} if metric in values else _NO_SUCH_ERROR.copy()
        for metric in ERROR_METRICS
    }
    return entry
