"""A build whose server is running, and all that has been measured of it."""

import math
import os
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

from rnnbench import hardware
from rnnbench.cases.series import ERROR_METRICS, FIRST_CALL, METRICS, ROUND_METRICS, Metric, Series
from rnnbench.cases.variant_names import OF_FRAMEWORKS, REFERENCE, XLA
from rnnbench.cases.workloads import fingerprint
from rnnbench.measure import requests
from rnnbench.measure.plan import Plan, method_of
from rnnbench.measure.requests import Failure
from rnnbench.runner.builds.build import Build
from rnnbench.runner.imported import Imported
from rnnbench.runner.other_sizes import OtherSizes
from rnnbench.runner.rounds import is_settled, joined, summarised
from rnnbench.runner.server import FailedError, Server, Worker
from rnnbench.store.entries import Entry, Measurement, Operators, Relative, with_metrics
from rnnbench.verdicts import STATUS

Key = tuple[str, Metric]  # a series and a metric
Wanted = Mapping[str, Sequence[Metric]]  # by series

_SWEEP_TIMEOUTS = 15  # a whole check may take so many times as long as one measurement
_ROUNDS_AT_ONCE = 3  # fewer than a time needs, so that it still comes from several processes
_NOT_TIMED = "it ran in Triton's interpreter, whose time and memory are not the kernel's"


class Bench(ExitStack):
    """Every series is judged first, and once, so that each of its rows carries the verdict."""

    def __init__(self, build: Build, wanted: Wanted, timeout: float) -> None:
        super().__init__()
        self.build, self.wanted, self.timeout = build, wanted, timeout
        self.entries: dict[str, Entry] = {}
        self.unsaved: set[str] = set()
        self._pace = math.inf  # the machine's best so far
        self._methods = {metric: method_of(metric) for metric in METRICS}
        self._plans: dict[str, Plan] = {}  # with the places that serve each series
        self._operators: dict[str, dict[Metric, Operators]] = {}
        self._fatal: dict[str, Failure] = {}  # why a series is not tried again
        self._kept: dict[str, Worker] = {}
        self._absence = {"cpu": ""}  # by device
        self._imported = Imported(build.project)
        self._other_sizes = OtherSizes(build.plan, self._check_other_sizes)
        self._server: Server | None = None
        self._environment = {
            "torch": build.env.torch,
            "cpu": hardware.cpu_model(),
            "cores": hardware.core_count(),
            "threads": build.env.threads or hardware.thread_count(),
        }

    def start(self) -> None:
        """In a new server, which lays out its memory anew. It doesn't wait for that to load."""
        self.close()
        plan = self.build.plan
        with_dynamo = any(
            "compile_time" in plan.metrics_of(one) or "/checkpointed/" in one for one in self.wanted
        )
        self._server = None if self.build.failure else Server(self.build.env, with_dynamo, self)

    def failure(self) -> str:
        """Why nothing can be measured, or ""."""
        if self._server and not self.build.failure and (trouble := self._server.trouble()):
            self.build.failure = f"{self.build.env.name} does not start: {trouble}"
        return self.build.failure

    @contextmanager
    def worker(self, series: str) -> Iterator[Worker]:
        if series in self._fatal:
            raise FailedError(self._fatal[series])
        if series in self._kept:
            yield self._kept[series]
            return
        with self._process(series) as (worker, started):
            if started.absence:
                raise FailedError(Failure("unsupported", started.absence))
            yield worker

    @contextmanager
    def kept(self, series: str) -> Iterator[Worker]:
        """Inside, one process serves all that is asked of the series, which is so built once."""
        is_outermost = series not in self._kept
        with self.worker(series) as worker:
            self._kept[series] = worker
            try:
                yield worker
            finally:
                if is_outermost:
                    self._kept.pop(series, None)

    @contextmanager
    def _process(self, series: str) -> Iterator[tuple[Worker, requests.Started]]:
        assert self._server
        plan = self._plans.get(series, self.build.plan).narrowed([])
        with self._server.worker(self.timeout) as worker:
            started = worker.ask(
                requests.Start(plan, self.build.project, series, str(self._server.scratch))
            )
            self._methods, self._absence[Series.parse(series).device] = (
                started.methods,
                started.absence,
            )
            if series in self.entries:
                self.entries[series].setdefault("environment", started.environment)
            yield worker, started

    def absence(self, series: str) -> str:
        """Why its device is not here, or "". Only torch itself can tell, where it runs."""
        device = Series.parse(series).device
        if self.failure():
            return "" if device == "cpu" or hardware.gpu_model() else "no GPU is present"
        if device not in self._absence:
            try:
                with self._process(series):
                    pass
            except FailedError:  # it is here and doesn't work, which its rows will say
                self._absence[device] = ""
        return self._absence[device]

    def measure(self, series: str) -> None:
        """What is wanted of it and not known yet, and one more round of each unsettled time."""
        entry = self.judge(series)
        metrics = [metric for metric in self.wanted[series] if self._lacks(series, metric)]
        times = [metric for metric in metrics if metric in ROUND_METRICS]
        if entry["verdict"] in STATUS:
            entry["metrics"].update({metric: {"verdict": entry["verdict"]} for metric in metrics})
        elif entry.get("kernel") == "triton-interpreter":
            self._fail(series, metrics, Failure("unsupported", _NOT_TIMED))
        elif metrics and self._is_slow_to_start(series):
            self._measure_in_one_process(series, metrics)
        else:
            self._time(series, [metric for metric in times if metric != FIRST_CALL])
            for cold in (metric for metric in metrics if metric in ("compile_time", FIRST_CALL)):
                self._time(series, [cold])
            if "memory" in metrics or any(
                "value" in self.known(series, metric) for metric in times
            ):
                self._profile(series)
        if metrics:
            self.unsaved.add(series)

    def _is_slow_to_start(self, series: str) -> bool:
        """Each process has to import another framework, and to compile."""
        is_xla = self.entries[series].get("kernel") == XLA
        return is_xla or Series.parse(series).variant in OF_FRAMEWORKS

    def _measure_in_one_process(self, series: str, metrics: list[Metric]) -> None:
        """What is cold comes first, and then several rounds."""
        try:
            with self.kept(series):
                self._time(series, [metric for metric in metrics if metric == "compile_time"])
                for _ in range(_ROUNDS_AT_ONCE):
                    times = (
                        metric
                        for metric in metrics
                        if metric in ROUND_METRICS and metric != FIRST_CALL
                    )
                    self._time(series, [metric for metric in times if self._lacks(series, metric)])
                self._profile(series)
        except FailedError as error:
            lacking = [metric for metric in metrics if not self.known(series, metric)]
            self._fail(series, lacking, self._noted(series, error.failure))
        self._time(series, [metric for metric in metrics if metric == FIRST_CALL])

    def judge(self, series: str) -> Entry:
        if series in self.entries:
            return self.entries[series]
        entry = self.entries[series] = {"series": series, "measured_at": time.time_ns() // 10**6}
        entry["metrics"] = {}
        try:
            if reason := self.failure():
                entry["unbuilt"] = True
                raise FailedError(Failure("error", reason, fatal=True))
            if reason := self._absence.get(Series.parse(series).device, ""):
                raise FailedError(Failure("unsupported", reason))
            self._locate(series)
            with self.kept(series) as worker:
                judged = worker.ask(requests.Judge())
                entry.update(self._other_sizes.added_to(judged.entry, series))
            self._note_packages(series, judged.modules)
            self._want_compile_time(series)
        except FailedError as error:
            failure = self._noted(series, error.failure)
            entry |= {"verdict": failure.verdict, "cause": failure.cause, "reason": failure.reason}
            entry["metrics"] = {metric: {"verdict": failure.verdict} for metric in ERROR_METRICS}
        gpu = hardware.gpu_model() if Series.parse(series).device.startswith("cuda") else ""
        entry.setdefault("environment", {**self._environment, "gpu": gpu or None})
        entry.update(self._origin(series))
        if threshold := self.build.plan.threshold(series):
            entry["threshold"] = threshold
        self.unsaved.add(series)
        return entry

    def _want_compile_time(self, series: str) -> None:
        """That a user's code is JAX shows only once it has run. A choice of metrics is kept to."""
        wanted, every = self.wanted.get(series, ()), self.build.plan.metrics_of(series)
        if self.entries[series].get("kernel") == XLA and set(wanted) == set(every):
            metrics = [metric for metric in METRICS if metric in (*wanted, "compile_time")]
            self.wanted = {**self.wanted, series: metrics}

    def _check_other_sizes(self, series: str) -> Entry:
        with self.worker(series) as worker:
            return worker.ask(requests.CheckOtherSizes(), _SWEEP_TIMEOUTS)

    def _locate(self, series: str) -> None:
        """It takes a process, which is spared where a failure would be the commit's own."""
        project, plan = self.build.project, self.build.plan
        has_choice = any(places[1:] for places in plan.lists_of_places)
        is_open = series not in self._plans and plan.places_of(Series.parse(series))
        if is_open and (project.is_past or project.lent or has_choice):
            with self.worker(series) as worker:
                self._plans[series] = worker.ask(requests.Locate())

    def _origin(self, series: str) -> Entry:
        """What a command needs to measure it again."""
        plan, one = self._plans.get(series, self.build.plan), Series.parse(series)
        entry: Entry = {}
        if plan.target(one):
            entry["target"] = plan.target(one)[0]
            if len(places := self.build.plan.target(one)) > 1:
                entry["places"] = list(places)
        if places := plan.own_variant(one):
            entry["variant"] = places[0]
        if budget := plan.budget(series):
            entry["budget"] = os.path.relpath(budget) if isinstance(budget, str) else budget
        if lengths := plan.lengths(series):
            entry["seq_lens"] = list(lengths)
        if one.cell in plan.recurrences:
            entry["recurrence"] = plan.recurrences[one.cell][0]
        if entry and self.build.project.lent:
            entry["lent"] = dict(self.build.project.lent)
        if entry or one.variant == REFERENCE:
            entry["case"] = plan.shape(one)
            if plan.interpret_triton and one.device == "cpu":
                entry["interpret_triton"] = True
        if skip := plan.scope(one).skip:
            entry["skip"] = list(skip)
        if also := plan.scope(one).also:
            entry["also"] = list(also)
        return entry

    def made_of(self, series: str) -> Entry:
        """Its packages, lent files and operators, unjudged. It raises if it doesn't run."""
        self._locate(series)
        with self.worker(series) as worker:
            profiled = worker.ask(requests.Profile())
        return self._origin(series) | {
            "packages": self._imported.packages(profiled.modules),
            "metrics": {
                metric: {"operators": operators} for metric, operators in profiled.operators.items()
            },
        }

    def _note_packages(self, series: str, modules: Mapping[str, str]) -> None:
        if packages := self._imported.packages(modules):
            self.entries[series].setdefault("packages", {}).update(packages)

    def _lacks(self, series: str, metric: Metric) -> bool:
        known = self.known(series, metric)
        return not known or ("rounds" in known and not is_settled(known, self._pace))

    def _time(self, series: str, metrics: list[Metric]) -> None:
        """In one process, since starting one costs more than a short round."""
        while metrics:
            try:
                with self.worker(series) as worker:
                    while metrics:
                        self._add(series, metrics[0], worker.ask(requests.Time(metrics[0])))
                        metrics = metrics[1:]
            except FailedError as error:
                self._fail(series, metrics[:1], self._noted(series, error.failure))
                metrics = metrics[1:]

    def _add(self, series: str, metric: Metric, measured: Measurement) -> None:
        if "rounds" in measured:
            self._pace = min(self._pace, *measured["yardsticks"])
            measured = summarised(joined(self.known(series, metric), measured), self._pace)
        if metric in ROUND_METRICS and (lengths := self.build.plan.lengths(series)):
            measured["shape"] = fingerprint({self.entries[series].get("shape", ""): lengths})
        self.entries[series]["metrics"][metric] = measured
        self.unsaved.add(series)

    def _profile(self, series: str) -> None:
        """The profiler's trouble need not be a time's, so it ends nothing."""
        if series in self._operators:
            return
        self._operators[series] = {}
        try:
            with self.worker(series) as worker:
                profiled = worker.ask(requests.Profile())
            self._add(series, "memory", profiled.memory)
            self._operators[series] = profiled.operators
            self._note_packages(series, profiled.modules)
        except FailedError as error:
            self._fail(series, ["memory"], error.failure)
            if error.failure.fatal and series in self._kept:
                self._kept.pop(series).end()

    def _noted(self, series: str, failure: Failure) -> Failure:
        if failure.fatal:
            self._fatal[series] = failure
        return failure

    def _fail(self, series: str, metrics: Sequence[Metric], failure: Failure) -> None:
        for metric in metrics:
            self._add(series, metric, {"verdict": failure.verdict, "reason": failure.reason})

    def known(self, series: str, metric: Metric) -> Measurement:
        """Empty until it has been measured."""
        return self.entries.get(series, {}).get("metrics", {}).get(metric, {})

    def method(self, metric: Metric) -> str:
        return self._methods[metric]

    def timed(self) -> list[Key]:
        """What is wanted and has a time."""
        keys = ((series, metric) for series in self.wanted for metric in self.wanted[series])
        return [key for key in keys if "rounds" in self.known(*key)]

    def set_relative(self, key: Key, relative: Relative) -> None:
        self.known(*key)["relative"] = relative
        self.unsaved.add(key[0])

    def is_breakdown(self, series: str) -> bool:
        """Whether its `error` is the run's trouble. That a built-in variant raises is a result."""
        return series in self._fatal or "target" in self.entries[series]

    def results(self, chosen: Collection[str] | None = None) -> list[Entry]:
        """An entry for each series that has been judged, with the metrics that are wanted."""
        found = []
        for series, entry in self.entries.items():
            if (
                series in self.wanted
                and "verdict" in entry
                and (chosen is None or series in chosen)
            ):
                metrics: dict[str, Measurement] = {
                    metric: self._with_operators(series, metric)
                    for metric in self.wanted[series]
                    if metric in entry["metrics"]
                }
                found.append(entry | {"metrics": metrics})
        return found

    def _with_operators(self, series: str, metric: Metric) -> Measurement:
        measured = self.known(series, metric).copy()
        if "rounds" in measured and (operators := self._operators.get(series, {}).get(metric)):
            measured["operators"] = operators
        return measured

    def to_store(self, chosen: Collection[str]) -> list[Entry]:
        """An entry for each of these series and each method."""
        parts = []
        for entry in self.results(chosen):
            by_method = defaultdict(list)
            for metric in METRICS:
                if metric in entry["metrics"]:
                    by_method[self.method(metric)].append(metric)
            parts += [
                with_metrics(entry, metrics) | {"method": m} for m, metrics in by_method.items()
            ]
        return parts


def timed_in_both(base: Bench, head: Bench) -> list[Key]:
    return [key for key in head.timed() if "rounds" in base.known(*key)]


@contextmanager
def open_bench(build: Build, wanted: Wanted, timeout: float) -> Iterator[Bench]:
    with Bench(build, wanted, timeout) as bench:
        bench.start()
        yield bench
