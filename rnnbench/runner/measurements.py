"""Collects what one build's benchmarks report, whoever drives them: `rnnbench run` or plain asv."""

import json
import math
import time
from collections import defaultdict
from collections.abc import Collection
from typing import Any

from asv import runner, util

from rnnbench.cases.series import BENCHMARK_PREFIX, ERROR_METRICS, ROUND_METRICS, Metric, Series
from rnnbench.cases.variant_names import COMPILING
from rnnbench.errors import how_it_ended
from rnnbench.hardware import gpu_model
from rnnbench.measure.plan import MARKER, METHOD, OWN_METHODS, TIMEOUT
from rnnbench.runner.asv_private import Benchmark, run_single
from rnnbench.runner.rounds import is_settled, joined, summarised
from rnnbench.store.entries import (
    Entry,
    Environment,
    Measurement,
    Operators,
    Relative,
    with_metrics,
)
from rnnbench.verdicts import STATUS

_NOT_TIMED = "it ran in Triton's interpreter, whose time and memory are not the kernel's"


def has_metric(series: str, metric: str) -> bool:
    return metric != "compile_time" or Series.parse(series).variant in COMPILING


class Measurements:
    """Every series is judged first, and once, so that each of its rows carries the verdict."""

    def __init__(self, environment: Environment) -> None:
        """`environment` stands in for that of a series that dies before it describes its own."""
        self.entries: dict[str, Entry] = {}
        self.absent: dict[str, Entry] = {}  # by device
        self.unsaved: set[str] = set()
        self.pace = math.inf  # the machine's best so far
        self._errors: dict[str, dict[str, Measurement]] = {}
        self._spare: dict[str, dict[str, Measurement]] = {}  # what came along with another metric
        self._operators: dict[str, dict[str, Operators]] = {}
        self._fatal: dict[str, str] = {}  # why a series is not tried again
        self._present = {"cpu"}
        self._environment = environment

    def judge(
        self, benchmark: Benchmark, spawner: runner.Spawner, index: int, **options: Any
    ) -> Entry:
        series = series_at(benchmark, index)
        if series not in self.entries:
            device = Series.parse(series).device
            drift = {**benchmark, "name": BENCHMARK_PREFIX + "drift"}
            told = (self.absent.get(device) or self._ask(drift, spawner, index, options)).copy()
            answer = told
            if series in self._fatal and device not in self._present:
                # A timeout that is too short for any answer must not make a GPU seem to be here.
                answer = self._ask(drift | {"timeout": TIMEOUT}, spawner, index, options)
            if answer.get("absent"):
                self.absent[device], told = answer, answer.copy()
                del told["absent"]
            else:
                self._present.add(device)
            if told.pop("device_failed", False):
                self._fatal[series] = told["reason"]
            if "method" in told:  # an old commit measures by its own methods
                told.setdefault("own_methods", {})
            self._errors[series] = told.pop("metrics")
            self.entries[series] = self._new_entry(series, "") | told
        return self.entries[series]

    def measure(
        self,
        metric: Metric,
        benchmark: Benchmark,
        spawner: runner.Spawner,
        index: int,
        **options: Any,
    ) -> Measurement:
        """Measure the metric, or for a time one more round of it, and return all that is known."""
        entry = self.judge(benchmark, spawner, index, **options)
        series, known = entry["series"], entry["metrics"].get(metric)
        if known is not None and (metric not in ROUND_METRICS or "verdict" in known):
            return known
        if metric in ERROR_METRICS:
            measured = self._errors[series].get(metric, {"verdict": entry["verdict"]})
        elif entry["verdict"] in STATUS:
            measured = {"verdict": entry["verdict"]}
        elif entry.get("kernel") == "triton-interpreter":
            measured = {"verdict": "unsupported", "reason": _NOT_TIMED}
        elif series in self._fatal:
            measured = {"verdict": "error", "reason": self._fatal[series]}
        else:
            measured = self._cost(metric, benchmark, spawner, index, options)
        if "rounds" in measured:
            self.pace = min(self.pace, *measured["yardsticks"])
            measured = summarised(joined(known or {}, measured), self.pace)
            if series not in self._operators:
                memory = {**benchmark, "name": BENCHMARK_PREFIX + "memory"}
                self._spare[series]["memory"] = self._cost(
                    "memory", memory, spawner, index, options
                )
            if operators := self._operators[series].get(metric):
                measured["operators"] = operators
        entry["metrics"][metric] = measured
        self.unsaved.add(series)
        return measured

    def _cost(
        self,
        metric: Metric,
        benchmark: Benchmark,
        spawner: runner.Spawner,
        index: int,
        options: Any,
    ) -> Measurement:
        spare = self._spare.setdefault(series := series_at(benchmark, index), {})
        if metric not in spare:
            told = self._ask(benchmark, spawner, index, options)
            spare |= told["metrics"] or {metric: {"verdict": "error", "reason": told["reason"]}}
            if metric == "memory":
                self._operators[series] = told.get("operators", {})
                self._fatal.pop(series, None)  # the profiler's trouble need not be a time's
        return spare.pop(metric)

    def set_relative(self, series: str, metric: Metric, relative: Relative) -> None:
        self.entries[series]["metrics"][metric]["relative"] = relative
        self.unsaved.add(series)

    def timed(self) -> list[tuple[str, Metric]]:
        """Each series and metric that has a time."""
        keys = ((series, metric) for series in self.entries for metric in ROUND_METRICS)
        return [
            (series, metric) for series, metric in keys if "rounds" in self.known(metric, series)
        ]

    def known(self, metric: Metric, series: str) -> Measurement:
        """Empty until it has been measured."""
        return self.entries.get(series, {}).get("metrics", {}).get(metric, {})

    def wants(self, metric: Metric, series: str) -> bool:
        """Whether measuring it would add anything."""
        if not (known := self.known(metric, series)):
            return has_metric(series, metric)
        return "rounds" in known and not is_settled(known, self.pace)

    def fail(self, series: str, metric: Metric, reason: str) -> None:
        entry = self.entries.setdefault(series, self._new_entry(series, reason))
        entry["metrics"][metric], entry["unbuilt"] = {"verdict": "error"}, True
        self.unsaved.add(series)

    def is_breakdown(self, series: str) -> bool:
        """Whether its `error` is the run's trouble. That a built-in variant raises is a result."""
        return series in self._fatal or "target" in self.entries[series]

    def of(self, series: Collection[str]) -> list[Entry]:
        """An entry for each of these series and each method."""
        entries = (entry for name, entry in self.entries.items() if name in series)
        return [part for entry in entries for part in _by_method(entry)]

    def take_unsaved(self) -> list[Entry]:
        unsaved, self.unsaved = self.unsaved, set()
        return self.of(unsaved)

    def _new_entry(self, series: str, reason: str) -> Entry:
        gpu = gpu_model() if Series.parse(series).device.startswith("cuda") else None
        return {
            "series": series,
            "method": METHOD,
            "own_methods": OWN_METHODS,
            "measured_at": time.time_ns() // 10**6,
            "verdict": "error",
            "cause": None,
            "reason": reason,
            "environment": {**self._environment, "gpu": gpu or None},
            "metrics": {},
        }

    def _ask(
        self, benchmark: Benchmark, spawner: runner.Spawner, index: int, options: Any
    ) -> Entry:
        options = {"profile": False, "extra_params": {}, "cwd": None, **options}
        result = run_single(benchmark, spawner, index, **options)
        said = [line for line in result.stderr.splitlines() if line.startswith(MARKER)]
        if said and not result.errcode:
            told: Entry = json.loads(said[-1].removeprefix(MARKER))
            return told
        reason = _death(result.errcode, result.stderr, benchmark["timeout"])
        self._fatal[series_at(benchmark, index)] = reason
        return {"reason": reason, "metrics": {}}


def _by_method(entry: Entry) -> list[Entry]:
    shared = entry.copy()
    del shared["own_methods"]
    metrics = defaultdict(list)
    for metric in entry["metrics"]:
        metrics[method_of(entry, metric)].append(metric)
    return [with_metrics(shared, names) | {"method": method} for method, names in metrics.items()]


def series_at(benchmark: Benchmark, index: int) -> str:
    return str(benchmark["params"][0][index][1:-1])


def _death(code: int, output: str, timeout: float) -> str:
    if code == util.TIMEOUT_RETCODE:
        return f"it hung: timed out after {timeout:g} s"
    last = output.strip().rpartition("\n")[2][:300]
    return f"it {how_it_ended(code)}" + f": {last}" * (code >= 0)


def method_of(entry: Entry, metric: str) -> str:
    return entry["own_methods"].get(metric, entry["method"])
