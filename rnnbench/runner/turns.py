"""Times two builds in turns, step by step, so that whatever the machine does, it does to both.

Recording, the gate and `bisect` all use this, and differ only in when they have seen enough.
"""

import math
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from typing import NamedTuple

from rnnbench.cases.series import Metric
from rnnbench.runner.bench import Bench, open_bench, open_together
from rnnbench.runner.progress import progress_bar

_BETWEEN_PROCESSES = 0.01  # how much a process's memory layout alone moves a time, at the least

Key = tuple[str, Metric]  # a series and a metric
Pairs = list[tuple[float, float]]  # of samples: the base's seconds, then the head's


@dataclass(frozen=True)
class Effort:
    stages: int  # at the most
    restarts: int  # in each stage, each in new processes
    seconds: float  # for each metric in each of those
    fewest_pairs: int
    new_servers: bool  # for each stage after the first, which costs seconds


class Estimate(NamedTuple):
    change: float  # the median log ratio
    error: float  # its standard error
    base: float  # with `head`, the seconds of a typical pair of samples
    head: float


def estimate(taken: Sequence[Pairs]) -> Estimate:
    changes = [[math.log(head / base) for base, head in pairs] for pairs in taken]
    pooled = [change for own in changes for change in own]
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
    for stage in range(effort.stages):
        if not keys:
            break
        series = list(dict.fromkeys(one for one, _ in keys)) * effort.restarts
        anew = [open_bench(side.build, side.timeout) for side in sides]
        with (
            open_together(*anew) if stage and effort.new_servers else nullcontext(sides) as opened,
            progress_bar(len(series), "timing again" if stage else "timing in turns") as bar,
        ):
            for one in series:
                with suppress(OSError, ValueError):  # a side died or hung
                    _take_turns(opened, [key for key in keys if key[0] == one], effort, taken)
                bar.update()
        keys = [key for key in keys if key in taken and is_open(key, estimate(taken[key]), stage)]
    return {key: estimate(own) for key, own in taken.items()}


def _take_turns(
    sides: Sequence[Bench], keys: Sequence[Key], effort: Effort, taken: Mapping[Key, list[Pairs]]
) -> None:
    with sides[0].turns(keys[0][0]) as base, sides[1].turns(keys[0][0]) as head:
        for series, metric in keys:
            base(metric), head(metric)  # each warms up on its first turn
            pairs: Pairs = []
            end = time.monotonic() + effort.seconds
            while len(pairs) < effort.fewest_pairs or time.monotonic() < end:
                pairs.append((base(metric), head(metric)))
            taken[series, metric].append(pairs)
