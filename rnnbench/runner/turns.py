"""Times two builds in turns, step by step, so that whatever the machine does, it does to both.

Recording, the gate, `bisect` and `variants` all use this, each with an `Effort` of its own.
"""

import math
import random
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from rnnbench.cases.series import FIRST_CALL, Metric
from rnnbench.measure.requests import Turn
from rnnbench.runner.bench import Bench, Key
from rnnbench.runner.progress import progress, say_once
from rnnbench.runner.server import FailedError, Worker

_BETWEEN_PROCESSES = 0.01  # how much a process's memory layout alone moves a time, at the least
_REWARMED = 0.02  # seconds, beyond which a cold cache makes no difference

Pairs = list[tuple[float, float]]  # of samples: the base's seconds, then the head's
Starter = Callable[[], AbstractContextManager[Worker]]


@dataclass(frozen=True)
class Effort:
    stages: int  # at the most
    restarts: int  # in each stage, each in new processes
    seconds: float  # for each metric in each of those
    fewest_pairs: int
    new_servers: bool  # for each stage after the first, which costs seconds
    rewarming: bool = False  # unlike code suffers unlike from the cache that the other side left


class Estimate(NamedTuple):
    change: float  # the median log ratio
    error: float  # its standard error
    base: float  # with `head`, the seconds of a typical pair of samples
    head: float
    passes: int = 1  # each from servers of its own


def estimate(taken: Sequence[Pairs]) -> Estimate:
    changes = [[math.log(head / base) for base, head in pairs] for pairs in taken]
    pooled = [change for of_process in changes for change in of_process]
    centre = statistics.median(pooled)
    # 1.48 turns a median deviation into a sigma, and a median is 1.25 times as unsure as a mean.
    spread = 1.86 * statistics.median(abs(change - centre) for change in pooled)
    between = max(_BETWEEN_PROCESSES, statistics.pstdev(map(statistics.median, changes)))
    error = math.hypot(spread / math.sqrt(len(pooled)), between / math.sqrt(len(taken)))
    pairs = (pair for pairs in taken for pair in pairs)
    typical = min(pairs, key=lambda pair: abs(math.log(pair[1] / pair[0]) - centre))
    return Estimate(centre, error, *typical)


def in_turns(
    sides: Sequence[Bench],
    keys: Sequence[Key],
    effort: Effort,
    is_open: Callable[[Key, Estimate, int], bool],
) -> dict[Key, Estimate]:
    """A time is measured again while `is_open` after that stage. One that fails is left out."""
    taken: dict[Key, list[Pairs]] = defaultdict(list)
    apart, failed = set[str](), set[str]()  # series
    for stage in range(effort.stages):
        for side in sides if keys and stage and effort.new_servers else ():
            side.start()
        every = list(dict.fromkeys(series for series, _ in keys)) * effort.restarts
        for series in progress(every, "timing again" if stage else "timing in turns"):
            metrics = sorted(
                (m for name, m in keys if name == series), key=lambda m: m == FIRST_CALL
            )
            try:
                found = [] if series in failed else _take(sides, series, metrics, effort, apart)
                for metric, pairs in zip(metrics, found):
                    taken[series, metric].append(pairs)
            except FailedError:
                failed.add(series)
        keys = [key for key in keys if key in taken and is_open(key, estimate(taken[key]), stage)]
    taken = {key: pairs for key, pairs in taken.items() if key[0] not in failed}
    passes = {
        key: len(restarts) // effort.restarts if effort.new_servers else 1
        for key, restarts in taken.items()
    }
    return {key: estimate(restarts)._replace(passes=passes[key]) for key, restarts in taken.items()}


def _take(
    sides: Sequence[Bench], series: str, metrics: Sequence[Metric], effort: Effort, apart: set[str]
) -> list[Pairs]:
    """A series whose two processes fail together joins those that run `apart`."""
    warm, workers = [metric for metric in metrics if metric != FIRST_CALL], _workers(sides, series)
    cold = [_first_calls(workers)] if FIRST_CALL in metrics else []
    if warm and series not in apart:
        try:
            return [*together(workers, warm, effort), *cold]
        except FailedError as error:
            say_once(f"{series} is timed one process at a time, since two at once failed: {error}")
            apart.add(series)
    return [*(by_process(workers, warm, effort) if warm else ()), *cold]


def _workers(sides: Sequence[Bench], series: str) -> list[Starter]:
    return [partial(side.worker, series) for side in sides]


def together(workers: Sequence[Starter], metrics: Sequence[Metric], effort: Effort) -> list[Pairs]:
    with workers[0]() as base, workers[1]() as head:
        return [_samples([base, head], metric, effort) for metric in metrics]


def by_process(
    workers: Sequence[Starter], metrics: Sequence[Metric], effort: Effort
) -> list[Pairs]:
    """For a GPU that takes one process, or has no room for two."""

    def medians(worker: Worker) -> list[float]:
        return [statistics.median(a for a, _ in _samples([worker], m, effort)) for m in metrics]

    return _alternating(workers, medians)


def _first_calls(workers: Sequence[Starter]) -> Pairs:
    return _alternating(workers, lambda worker: [worker.ask(Turn(FIRST_CALL))])[0]


def _alternating(workers: Sequence[Starter], take: Callable[[Worker], list[float]]) -> list[Pairs]:
    """Each in two processes, in an order in which drift over time cancels out."""
    found = []
    for start in (workers[0], workers[1], workers[1], workers[0]):
        with start() as worker:
            found.append(take(worker))
    return [[(first, second), (fourth, third)] for first, second, third, fourth in zip(*found)]


def _samples(workers: Sequence[Worker], metric: Metric, effort: Effort) -> Pairs:
    """In a random order: a fixed one can fall into step with whatever else has the core."""

    def turn(worker: Worker) -> float:
        first = worker.ask(Turn(metric))
        is_short = effort.rewarming and first < _REWARMED
        return min(worker.ask(Turn(metric)) for _ in range(3)) if is_short else first

    for worker in workers:
        worker.ask(Turn(metric))  # it warms up on its first turn
    pairs: Pairs = []
    end = time.monotonic() + effort.seconds / (3 - len(workers))
    while len(pairs) < effort.fewest_pairs or time.monotonic() < end:
        seconds = {worker: turn(worker) for worker in random.sample(workers, len(workers))}
        pairs.append((seconds[workers[0]], seconds[workers[-1]]))
    return pairs
