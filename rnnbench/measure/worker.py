"""The process in which one series is measured. It answers the runner's requests."""

import gc
import json
import os
import random
import re
import sys
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import cached_property
from multiprocessing.connection import Client
from threading import Lock
from typing import NamedTuple, cast

import numpy as np
import torch

from rnnbench.cases.arrays import LIMIT_VARIABLE
from rnnbench.cases.formats import format_of
from rnnbench.cases.series import FIRST_CALL, METRICS, Metric, Series
from rnnbench.cases.variant_names import OF_FRAMEWORKS
from rnnbench.hardware import thread_count
from rnnbench.judge.subjects.torch.devices import (
    DeviceError,
    absence,
    describe_environment,
    parse_device,
)
from rnnbench.judge.subjects.torch.failures import needs_gpu
from rnnbench.judge.sweep.reporting import failure_report
from rnnbench.measure import compiling, probes, requests, timing
from rnnbench.measure.memory import limited
from rnnbench.measure.models.example import Example
from rnnbench.measure.passes import Step
from rnnbench.measure.places import NoTargetError, locate
from rnnbench.measure.plan import method_of
from rnnbench.measure.requests import Failure, Judged, Reply, Request, Start, Started
from rnnbench.measure.subjects import Ready, prepare, scope_of
from rnnbench.measure.targets import load_target
from rnnbench.store.entries import Entry
from rnnbench.verdicts import STATUS
from rnnbench.versions import import_lazy_parts


def preload(with_dynamo: bool) -> None:
    """Runs before forking, so it must start neither CUDA nor a thread."""
    import_lazy_parts(with_dynamo)
    describe_environment(torch.device("cpu"))
    gc.freeze()  # or each fork's first collection would touch, and so copy, every object


def serve() -> None:
    """Until the runner closes its end."""
    with Client(requests.ADDRESS, "AF_UNIX") as connection, suppress(EOFError):
        sending = Lock()

        def send(message: object) -> None:
            with sending:
                connection.send(message)

        send(os.getpid())
        compiling.watch(lambda seconds: send(requests.Compiling(seconds)))
        worker = Worker(start := connection.recv())
        send(worker.answer(start))
        while True:
            send(worker.answer(connection.recv()))


class _Warm(NamedTuple):
    metric: Metric
    call: Step
    steps: int  # in one call
    number: int  # of calls that make a sample


class Worker:
    def __init__(self, start: Start) -> None:
        self.plan, self.project, self.series = start.plan, start.project, Series.parse(start.series)
        self._folder = start.folder
        self.device = parse_device(self.series.device)
        self._loaded_before = set(sys.modules) - {"numpy"}
        self._warm: _Warm | None = None
        self._built = ExitStack()
        torch.set_num_threads(thread_count())
        os.environ["PJRT_NPROC"] = str(thread_count())  # XLA reads it when JAX first computes
        for seed in (torch.manual_seed, np.random.seed, random.seed):  # of a model's own weights
            seed(0)

    def answer(self, request: Request[Reply]) -> Reply | Failure:
        try:
            if isinstance(request, requests.Turn):
                return cast(Reply, self._turn(request.metric))
            with limited(self.device):
                return cast(Reply, self._reply_to(request))
        except Exception as error:
            return self._failure(error)

    def _reply_to(self, request: object) -> object:
        match request:
            case Start():
                methods = {metric: method_of(metric) for metric in METRICS}
                if not (absent := absence(self.device)) and self.device.type == "cuda":
                    torch.cuda.set_device(self.device.index or 0)  # Triton launches on that one
                return Started(describe_environment(self.device), methods, absent)
            case requests.Locate():
                return locate(self.plan, self.project, self.series, self.device)
            case requests.Judge():
                return self._judged()
            case requests.CheckOtherSizes():
                return _plain(probes.of_other_sizes(self._ready))
            case requests.Profile():
                return requests.Profiled(*probes.profile(self._ready, self.device), self._modules())
            case requests.Time("compile_time"):
                return probes.compile_time(self._ready, self.device)
            case requests.Time("first_call_time"):
                return probes.first_calls_round(self._ready, self._lengths, self.device)
            case requests.OwnDtype():
                scope_of(self.plan, self.series)  # a budget that can't be loaded is a slip too
                found = load_target(self.plan.target(self.series)[0], self.project)
                return format_of(Example.made_by(found).dtype).name
            case requests.Time(metric):
                return probes.time_round(self._ready, metric, self.device, self._lengths)
        raise NotImplementedError(f"this commit does not know {type(request).__name__}")

    @cached_property
    def _ready(self) -> Ready:
        return prepare(self.plan, self.project, self.series, self.device, self._folder)

    @property
    def _lengths(self) -> Sequence[int]:
        return self.plan.lengths(str(self.series))

    def _judged(self) -> Judged | Failure:
        if self.series.is_model_variant:  # or a large one spends a third of its time on fresh pages
            timing.keep_freed_memory(of_any_size=True)
        entry = probes.judgement(self._ready, self.series)
        entry["reason"] = _with_memory_advice(entry["reason"])
        if entry["verdict"] in STATUS and self._may_need_gpu():
            try:
                with self._ready.steps(False) as step:
                    step()
            except Exception as error:
                if needs_gpu(error):
                    return self._failure(error)
        return Judged(_plain(entry), self._modules())

    def _may_need_gpu(self) -> bool:
        return self.device.type == "cpu" and bool(self.plan.target(self.series))

    def _failure(self, error: Exception) -> Failure:
        if isinstance(error, NoTargetError) and self.project.is_past:
            return Failure("unsupported", f"It doesn't apply to this commit: {error}", "no-target")
        report = failure_report(error)
        if self._may_need_gpu() and needs_gpu(error):
            return Failure("unsupported", f"It runs only on a GPU. {report.reason}", "needs-gpu")
        reason = _with_memory_advice(report.reason)
        return Failure(report.verdict, reason, fatal=isinstance(error, DeviceError))

    def _turn(self, metric: Metric) -> float:
        wait = timing.synchroniser(self.device)
        if metric == FIRST_CALL:
            timing.keep_to_one_core()
            return probes.first_calls(self._ready, self._lengths, self.device)
        if self._warm is None or self._warm.metric != metric:
            self._built.close()
            timing.keep_to_one_core()
            timing.keep_freed_memory()
            gc.disable()
            timed = probes.timed_step(self._ready, metric, self._lengths)
            step, count = self._built.enter_context(timed)
            self._warm = _Warm(metric, step, count, timing.warm_up(step, wait))
        seconds = timing.sample_in_turn(self._warm.call, self.device, self._warm.number)
        gc.collect(0)
        return seconds / self._warm.steps

    def _modules(self) -> dict[str, str]:
        """The file or folder of each top-level module that the code brought in, and numpy."""
        if not (self.plan.places_of(self.series) or self.series.variant in OF_FRAMEWORKS):
            return {}
        found: dict[str, str] = {}
        for name in sys.modules.keys() - self._loaded_before - sys.stdlib_module_names:
            if "." not in name and (facts := getattr(sys.modules[name], "__dict__", None)):
                home = next(iter(facts.get("__path__") or ()), facts.get("__file__"))
                found |= {name: home} if isinstance(home, str) else {}
        return found


def _plain(entry: Entry) -> Entry:
    """Without torch's and numpy's own types, which the runner may lack."""
    return cast(Entry, json.loads(json.dumps(entry)))


def _with_memory_advice(reason: str) -> str:
    if not re.search(r"MemoryError|can't allocate memory|bad_alloc", reason):
        return reason
    return f"It ran out of memory. Use a smaller workload, or raise {LIMIT_VARIABLE}. {reason}"
