"""Measures one metric of one series, inside a process that asv started for it."""

import gc
import os
import re
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress

import torch

from rnnbench.cases.arrays import LIMIT_VARIABLE
from rnnbench.cases.gradient import is_gradient
from rnnbench.cases.series import ERROR_METRICS, MODEL_CELL, Metric, Series
from rnnbench.cases.variant_names import COMPILING
from rnnbench.errors import UsageError
from rnnbench.hardware import thread_count
from rnnbench.judge.report import Report
from rnnbench.judge.subjects.torch.devices import (
    DeviceError,
    absence,
    describe_environment,
    parse_device,
)
from rnnbench.judge.sweep.reporting import failure_report
from rnnbench.measure import timing
from rnnbench.measure.memory import added_peak, limited
from rnnbench.measure.operators import count_operators
from rnnbench.measure.plan import METHOD, MODEL_CHECK, OWN_METHODS, REFERENCE, SLOW_SECONDS, Plan
from rnnbench.measure.subjects import Ready, prepare
from rnnbench.measure.turns import take_turns
from rnnbench.store.entries import Entry, Measurement, Operators
from rnnbench.verdicts import STATUS
from rnnbench.versions import import_lazy_parts

_SLOWEST_COUNTED = 2.0  # seconds. The profile of a slower step may take minutes to read.
_NO_SUCH_ERROR: Measurement = {
    "verdict": "unsupported",
    "reason": "this check yields no such error",
}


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
    entry |= _origin(plan, series)
    try:
        if reason := absence(device):
            entry["absent"] = True
            raise NotImplementedError(reason)
        with limited(device):
            ready = prepare(plan, series, device)
            if metric == "memory":
                return entry | _profile(ready, device)
            if metric not in ERROR_METRICS:
                return entry | {"metrics": _times(ready, metric, device)}
            entry["shape"] = ready.shape
            report = ready.judge()
    except Exception as error:
        report = failure_report(error)
        entry["device_failed"] = isinstance(error, DeviceError)
    if re.search(r"MemoryError|can't allocate memory|bad_alloc", report.reason):
        advice = f"Use a smaller workload, or raise {LIMIT_VARIABLE}."
        report = failure_report(UsageError(f"It ran out of memory. {advice} {report.reason}"))
    if metric not in ERROR_METRICS:
        return entry | {"metrics": {metric: {"verdict": report.verdict, "reason": report.reason}}}
    entry |= _judgement(report)
    if series.cell == MODEL_CELL:
        entry["metrics"] = {n: own | {"shape": MODEL_CHECK} for n, own in entry["metrics"].items()}
    return entry


def _origin(plan: Plan, series: Series) -> Entry:
    """What a command needs to measure it again."""
    entry: Entry = {}
    if series.variant in plan.targets:
        entry["target"] = plan.targets[series.variant]
    if series.cell in plan.recurrences:
        entry["recurrence"] = plan.recurrences[series.cell]
    if entry or series.variant == REFERENCE:
        entry["case"] = plan.shape(series)
        if plan.interpret_triton and series.device == "cpu":
            entry["interpret_triton"] = True
    return entry


def measure_in_turns(plan: Plan, series_id: str, address: str) -> None:
    series = Series.parse(series_id)
    device = parse_device(series.device)
    _settle_torch()
    take_turns(prepare(plan, series, device).steps, timing.synchroniser(device), address)


def _settle_torch() -> None:
    torch.set_num_threads(thread_count())
    torch.manual_seed(0)


def _times(ready: Ready, metric: Metric, device: torch.device) -> dict[str, Measurement]:
    wait = timing.synchroniser(device)
    if metric == "compile_time":
        return {metric: {"value": _compile_time(ready, wait)}}
    found: dict[str, Measurement] = {metric: _round(ready, metric, wait)}
    # Starting a process costs more than a short round, so inference comes along with training.
    if metric == "train_time" and found[metric]["value"] < SLOW_SECONDS:
        with suppress(Exception):  # it is then asked for alone, and reported
            found["inference_time"] = _round(ready, "inference_time", wait)
    return found


def _profile(ready: Ready, device: torch.device) -> Entry:
    """Memory, and the operators of each time: both need the profiler, and only once."""
    operators: dict[str, Operators] = {}
    with ready.steps(True) as train:
        wait = timing.synchroniser(device)
        seconds = min(timing.sample(train, wait) for _ in range(timing.WARM_CALLS))
        entry: Entry = {"metrics": {"memory": {"value": added_peak(train, device)}}}
        if seconds > _SLOWEST_COUNTED:
            return entry
        operators["train_time"] = count_operators(train, device)
    with suppress(Exception), ready.steps(False) as infer:  # its time says why it fails
        for _ in range(timing.WARM_CALLS):
            infer()
        operators["inference_time"] = count_operators(infer, device)
    return entry | {"operators": operators}


def _round(ready: Ready, metric: Metric, wait: timing.Wait) -> Measurement:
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


def _compile_time(ready: Ready, wait: Callable[[], None]) -> float:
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
    details = {key: value for key, value in report.details.items() if key != "kernel"}
    entry: Entry = {
        "verdict": report.verdict,
        "cause": report.cause,
        "reason": report.reason,
        "kernel": report.details.get("kernel"),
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
