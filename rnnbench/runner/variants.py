"""`rnnbench variants`: measures each variant of a model, and times it in turns with the first."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial

from rnnbench.cases.series import Metric, Series
from rnnbench.errors import UsageError
from rnnbench.measure import requests
from rnnbench.measure.plan import ROUNDS, Plan
from rnnbench.runner.bench import Bench, open_bench
from rnnbench.runner.progress import progress
from rnnbench.runner.record import measured
from rnnbench.runner.server import FailedError
from rnnbench.runner.settings import Settings
from rnnbench.runner.turns import Effort, Pairs, by_process, estimate, together
from rnnbench.store.entries import Entry

_TURNS = Effort(
    stages=1, restarts=1, seconds=0.4, fewest_pairs=6, new_servers=False, rewarming=True
)
_FOR_ROUNDS = 5.0  # seconds. Calls that take longer average over disturbances by themselves.
_TIMED: Metric = "inference_time"


@contextmanager
def baseline_bench(plan: Plan, settings: Settings) -> Iterator[Bench]:
    """It measures nothing that is stored. A server has one process, and turns take two."""
    with open_bench(settings.working_tree(plan).build(plan, {}), {}, settings.timeout) as bench:
        yield bench


def own_dtype(base: Bench, series: str) -> str:
    try:
        with base.worker(series) as worker:
            return worker.ask(requests.OwnDtype())
    except FailedError as error:
        raise UsageError(error.failure.reason) from None


def measure_variants(
    base: Bench, plan: Plan, threads: Sequence[int], settings: Settings
) -> list[Entry]:
    """The baseline is the plan's first series, on the first count of threads."""
    tree, baseline = settings.working_tree(plan), plan.series[0]
    with ExitStack() as stack:
        benches = []
        for count in threads:
            build = replace(tree, threads=count).build(plan, {})
            # A GPU's time is told once.
            chosen = [
                s for s in plan.series if count == threads[0] or Series.parse(s).device == "cpu"
            ]
            wanted = settings.wanted(replace(plan, series=chosen))
            benches.append(stack.enter_context(open_bench(build, wanted, settings.timeout)))
        with measured(benches, replace(settings, rounds=0)):
            every = [(bench, series) for bench in benches for series in bench.wanted]
            for bench, series in progress(every, "variants"):
                _measure(bench, series, base, "" if (bench, series) == every[0] else baseline)
        return [entry for bench in benches for entry in bench.results()]


def _measure(bench: Bench, series: str, base: Bench, baseline: str) -> None:
    """A variant may take long to build, so its rounds and its first turns share one process."""
    taken: list[Pairs] = []
    workers = partial(base.worker, baseline), partial(bench.worker, series)
    bench.judge(series)
    with suppress(FailedError), bench.kept(series):  # its row says why it doesn't start
        end = time.monotonic() + _FOR_ROUNDS
        for _ in range(ROUNDS):
            bench.measure(series)
            if time.monotonic() > end:
                break
        if baseline and "value" in bench.known(series, _TIMED):
            taken += together(workers, [_TIMED], _TURNS)
    if not bench.known(series, _TIMED):
        bench.measure(series)
    if "value" not in (timed := bench.known(series, _TIMED)):
        return
    if not baseline:
        timed["speedup"] = {"ratio": 1.0, "noise": 0.0}
        return
    try:
        taken += (together if taken else by_process)(workers, [_TIMED], _TURNS)
    except FailedError as error:
        entry = bench.entries[series]
        entry["reason"] = f"{entry['reason']} It could not be timed in turns: {error}".strip()
        return
    found = estimate(taken)
    ratio = float(f"{math.exp(-found.change):.4g}")
    timed["speedup"] = {"ratio": ratio, "noise": round(found.error, 4)}
