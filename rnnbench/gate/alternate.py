"""Times two builds in turns, step by step, so that whatever the machine does, it does to both."""

import math
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, suppress

from rnnbench.cases.series import METRICS, ROUND_METRICS, Metric
from rnnbench.history.compare.comparison import InTurns
from rnnbench.history.compare.noise import sigmas_for
from rnnbench.measure.plan import ROUNDS
from rnnbench.runner.bench import Bench
from rnnbench.runner.measurements import has_metric
from rnnbench.runner.run import progress_bar

STAGES = 4
RESTARTS = 3  # in each stage, each in new processes
TURNS_SECONDS, FEWEST_PAIRS = 0.7, 12  # for each metric
_BETWEEN_PROCESSES = 0.01  # how much a process's memory layout alone moves a time, at the least

Key = tuple[str, str]  # a series and a metric
Pairs = list[tuple[float, float]]  # pairs of samples: the base's seconds, then the head's
Opener = Callable[[], AbstractContextManager[Bench]]


def estimate(taken: Sequence[Pairs], comparisons: int) -> InTurns:
    changes = [[math.log(head / base) for base, head in pairs] for pairs in taken]
    pooled = [change for own in changes for change in own]
    centre = statistics.median(pooled)
    # 1.48 turns a median deviation into a sigma, and a median is 1.25 times as unsure as a mean.
    spread = 1.86 * statistics.median(abs(change - centre) for change in pooled)
    between = max(_BETWEEN_PROCESSES, statistics.pstdev(map(statistics.median, changes)))
    error = math.hypot(spread / math.sqrt(len(pooled)), between / math.sqrt(len(taken)))
    pairs = (pair for pairs in taken for pair in pairs)
    typical = min(pairs, key=lambda pair: abs(math.log(pair[1] / pair[0]) - centre))
    return InTurns(centre, sigmas_for(comparisons) * error, *typical)


def alternate(
    openers: Sequence[Opener],
    metrics: Sequence[Metric],
    devices_asked_for: bool,
    threshold: float,
    compared: Sequence[str] | None = None,
) -> dict[Key, InTurns]:
    """Measure every metric on both sides, and `estimate` each time of the `compared` series.

    A time that may be past the threshold is measured again, from new servers, before it counts.
    One that could not be measured in turns has an infinite margin.
    """
    taken: dict[Key, list[Pairs]] = defaultdict(list)
    found: dict[Key, InTurns] = {}
    for stage in range(STAGES):
        with ExitStack() as stack:
            with ThreadPoolExecutor() as pool:  # each waits seconds for its torch to load
                sides = list(pool.map(stack.enter_context, [opener() for opener in openers]))
            if stage == 0:
                times = _first_pass(sides, metrics, devices_asked_for)
                pending = [key for key in times if compared is None or key[0] in compared]
                found = dict.fromkeys(pending, InTurns(0.0, math.inf, math.nan, math.nan))
            series = list(dict.fromkeys(one for one, _ in pending))
            with progress_bar(
                RESTARTS * len(series), "repeating suspects" if stage else "timing in turns"
            ) as bar:
                for one in series * RESTARTS:
                    with suppress(OSError, ValueError):  # a side died or hung
                        _take_turns(
                            sides, one, [metric for own, metric in pending if own == one], taken
                        )
                    bar.update()
        found |= {key: estimate(own, len(found)) for key, own in taken.items()}
        pending = [
            key for key in pending if key in taken and _is_open(found[key], threshold, stage)
        ]
        if not pending:
            break
    return found


def _is_open(found: InTurns, threshold: float, stage: int) -> bool:
    change, margin, limit = found.change, found.margin, math.log1p(threshold)
    return change + margin > limit and (stage == 0 or change - margin < limit)


def _first_pass(
    sides: Sequence[Bench], metrics: Sequence[Metric], devices_asked_for: bool
) -> list[Key]:
    """Judge and measure as `run` does, for the store. Returns the times that both sides have."""
    series = list(sides[0].plan.series) if devices_asked_for else sides[0].present()
    timed = [metric for metric in ROUND_METRICS if metric in metrics]
    once = [metric for metric in METRICS if metric in ("drift", *metrics) and metric not in timed]
    both: dict[Key, bool] = {}
    with progress_bar(len(series), "judging") as bar:
        for one in series:
            for metric in once + timed * ROUNDS:
                if has_metric(one, metric):
                    found = [side.measure(metric, one) for side in sides]
                    both[one, metric] = all("rounds" in measured for measured in found)
            bar.update()
    return [key for key in both if both[key]]


def _take_turns(
    sides: Sequence[Bench], series: str, metrics: list[str], taken: dict[Key, list[Pairs]]
) -> None:
    with sides[0].turns(series) as base, sides[1].turns(series) as head:
        for metric in metrics:
            base(metric), head(metric)  # each warms up on its first turn
            pairs: Pairs = []
            end = time.monotonic() + TURNS_SECONDS
            while len(pairs) < FEWEST_PAIRS or time.monotonic() < end:
                pairs.append((base(metric), head(metric)))
            taken[series, metric].append(pairs)
