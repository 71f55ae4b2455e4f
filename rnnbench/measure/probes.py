"""The measurements of a series that is ready, as they are stored."""

import gc
import os
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

import torch

from rnnbench.cases.formats import format_of
from rnnbench.cases.gradient import is_gradient
from rnnbench.cases.series import ERROR_METRICS, MODEL_CELL, Metric, Series
from rnnbench.frameworks.foreign import NativeStep
from rnnbench.judge.report import Report, Where
from rnnbench.judge.subjects.torch.failures import outcome_of
from rnnbench.measure import timing
from rnnbench.measure.answers import answer_of, buffers_of
from rnnbench.measure.memory import added_peak
from rnnbench.measure.operators import count_operators
from rnnbench.measure.passes import Step
from rnnbench.measure.plan import MODEL_CHECK
from rnnbench.measure.subjects import Ready
from rnnbench.store.entries import Entry, Fault, Measurement, Operators
from rnnbench.verdicts import STATUS

_SLOWEST_COUNTED = 2.0  # seconds. The profile of a slower step may take minutes to read.
_NO_SUCH_ERROR: Measurement = {
    "verdict": "unsupported",
    "reason": "this check yields no such error",
}


def profile(ready: Ready, device: torch.device) -> tuple[Measurement, dict[Metric, Operators]]:
    """Memory, and the operators of each time: both need the profiler, and only once."""
    operators: dict[Metric, Operators] = {}
    if ready.weights_size:
        return _profile_of_variant(ready, ready.weights_size(), device)
    try:
        with ready.steps(True) as train:
            wait = timing.synchroniser(device)
            seconds = min(timing.sample(train, wait) for _ in range(timing.WARM_CALLS))
            memory: Measurement = {"value": added_peak(train, device)}
            if seconds > _SLOWEST_COUNTED:
                return memory, operators
            operators["train_time"] = count_operators(train, device)
    except NotImplementedError as error:
        memory = {"verdict": "unsupported", "reason": outcome_of(error).reason}
    with suppress(Exception), ready.steps(False) as infer:  # its time says why it fails
        for _ in range(timing.WARM_CALLS):
            infer()
        operators["inference_time"] = count_operators(infer, device)
    return memory, operators


def _profile_of_variant(
    ready: Ready, weights: int, device: torch.device
) -> tuple[Measurement, dict[Metric, Operators]]:
    """Its memory is that of its weights and of one inference, since not all variants train."""
    with ready.steps(False) as infer:
        seconds = min(timing.sample(infer, timing.synchroniser(device)) for _ in range(2))
        memory: Measurement = {"value": weights + added_peak(infer, device)}
        is_slow = seconds > _SLOWEST_COUNTED
        return memory, {} if is_slow else {"inference_time": count_operators(infer, device)}


def first_calls(ready: Ready, lengths: Sequence[int], device: torch.device) -> float:
    """The mean seconds of a first inference and training step at each length, once it is warm."""
    assert ready.at_length
    wait, modes, seconds = timing.synchroniser(device), [], 0.0
    for training in (False, True):
        try:
            with ready.steps(training) as step:
                timing.warm_up(step, wait)
            modes.append(training)
        except NotImplementedError:
            if not modes:
                raise
    for steps in map(ready.at_length, lengths):
        for training in modes:
            with steps(training) as step:
                seconds += timing.sample(step, wait)
    return seconds / len(lengths)


def first_calls_round(ready: Ready, lengths: Sequence[int], device: torch.device) -> Measurement:
    seconds = float(f"{first_calls(ready, lengths, device):.4g}")
    pace = float(f"{timing.machine_pace(time.perf_counter):.4g}")
    return {"value": seconds, "number": 1, "rounds": [[seconds]], "yardsticks": [pace]}


@contextmanager
def timed_step(ready: Ready, metric: Metric, lengths: Sequence[int]) -> Iterator[tuple[Step, int]]:
    """With the number of steps that it takes: one at each of the `lengths`, if there are any."""
    assert ready.at_length or not lengths
    every = list(map(ready.at_length, lengths)) if ready.at_length and lengths else [ready.steps]
    with ExitStack() as stack:
        steps = [stack.enter_context(steps_of(metric == "train_time")) for steps_of in every]

        def cycle() -> None:
            for step in steps:
                step()

        yield cycle if lengths else steps[0], len(steps)


def time_round(
    ready: Ready, metric: Metric, device: torch.device, lengths: Sequence[int] = ()
) -> Measurement:
    with timed_step(ready, metric, lengths) as (step, count):
        try:
            gc.disable()
            timed = timing.time_round(step, timing.synchroniser(device))
            samples = [float(f"{seconds / count:.4g}") for seconds in timed.samples]
            measured: Measurement = {
                "value": min(samples),
                "number": timed.number * count,
                "rounds": [samples],
                "yardsticks": [timed.pace],
            }
            if device.type == "cuda":
                measured["device_time"] = timing.device_time(step, device, len(samples)) / count
        finally:
            gc.enable()
    return measured


def compile_time(ready: Ready, device: torch.device) -> Measurement:
    """Building and the first steps, with an empty cache, less those steps once warm.

    They are of training where there is any. Importing another framework doesn't count.
    """
    wait = timing.synchroniser(device)
    with tempfile.TemporaryDirectory(dir=".", ignore_cleanup_errors=True) as cache:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = os.path.abspath(cache)
        start = time.perf_counter()
        with ready.steps(ready.trains) as step:
            start = time.perf_counter() if isinstance(step, NativeStep) else start
            timing.sample(step, wait, timing.WARM_CALLS)
            cold = time.perf_counter() - start
            warm = min(timing.sample(step, wait) for _ in range(timing.SAMPLES))
    return {"value": max(0.0, cold - timing.WARM_CALLS * warm)}


def judgement(ready: Ready, series: Series) -> Entry:
    """One judgement gives all three error metrics."""
    buffers = buffers_of(ready.module, ready.twin, format_of(series.dtype))
    report, deciding, sweep = ready.judge()
    entry: Entry = {
        "shape": ready.shape,
        "verdict": report.verdict,
        "cause": report.cause,
        "reason": report.reason,
        "kernel": report.details.get("kernel"),
        "metrics": _errors(report),
    }
    if report.environment:  # as it was inside a variant's switches
        entry["environment"] = report.environment
    if series.cell == MODEL_CELL and not series.is_model_variant:
        entry["metrics"] = {
            n: measured | {"shape": MODEL_CHECK} for n, measured in entry["metrics"].items()
        }
    if report.verdict in STATUS:
        return entry
    if sweep:
        entry["metrics"]["drift"]["answer"] = answer_of(sweep, report, buffers)
    if report.verdict == "wrong":
        entry["fault"] = _fault(deciding)
    details = {key: value for key, value in report.details.items() if key != "kernel"}
    entry["report"] = {"limit": report.limit, "tensors": _figures(report), "details": details}
    if report.cause:
        entry["report"]["advice"] = report.advice
    return entry


def of_other_sizes(ready: Ready) -> Entry:
    assert ready.check_other_sizes
    report = ready.check_other_sizes()
    where = f"Where: {report.where}." if report.where and str(report.where) else ""
    reason = f"{report.reason} {where}".strip() if not report else ""
    entry: Entry = {"verdict": report.verdict, "cause": report.cause, "reason": reason}
    if report.verdict == "wrong":
        entry |= {"fault": _fault(report), "report": {"advice": report.advice}}
    if ready.weights_size:
        gaps = (f"Not tried with {name}: {why}." for name, why in report.unchecked.items())
        entry["reason"] = " ".join(filter(None, [reason, *gaps]))
        entry["stream"] = report.details.get("stream", [])
    return entry


def _fault(report: Report) -> Fault:
    where = report.where or Where.of()
    trial = f"width {where.width}, regime {report.details.get('regime')}"
    return Fault(seq_len=where.seq_len, trial=trial, limit=report.limit, tensors=_figures(report))


def _figures(report: Report) -> dict[str, list[float]]:
    keys = ("error", "floor", "relative_error")
    return {name: [float(f"{t[key]:.3g}") for key in keys] for name, t in report.tensors.items()}


def _errors(report: Report) -> dict[str, Measurement]:
    if report.verdict in STATUS:
        return {metric: {"verdict": report.verdict} for metric in ERROR_METRICS}
    values = {"drift": report.drift}
    for metric, of_gradients in (("grad_error", True), ("output_error", False)):
        kind = [t for name, t in report.tensors.items() if is_gradient(name) == of_gradients]
        if kind or not report.tensors:
            values[metric] = max((tensor.relative_error for tensor in kind), default=report.drift)
    return {
        metric: {"value": values[metric]} if metric in values else _NO_SUCH_ERROR.copy()
        for metric in ERROR_METRICS
    }
