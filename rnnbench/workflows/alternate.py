"""Times two builds in turns, so that whatever the machine does, it does to both."""

import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack

from tqdm import tqdm

from rnnbench.cases.series import ROUND_METRICS
from rnnbench.history.compare import FALSE_ALARMS
from rnnbench.runner.bench import Bench
from rnnbench.runner.ledger import has_metric
from rnnbench.runner.run import progress_bar

PAIRS = 16  # in each stage
STAGES = 4
_BETWEEN_PROCESSES = 0.005  # how much a process's memory layout alone moves a time, at the least

Key = tuple[str, str]  # a series and a metric
Pair = tuple[float, float]  # the log ratios of two neighbouring rounds: the time's, the yardstick's
Opener = Callable[[], AbstractContextManager[Bench]]


def estimate(pairs: Sequence[Pair], comparisons: int) -> tuple[float, float]:
    """The typical log ratio, and how far it may be from the true one.

    The machine may change speed between the two halves of a pair. The yardstick shows that, and
    as much of its change is taken off as makes the pairs agree best.
    """
    corrected = ([time - share * pace for time, pace in pairs] for share in (0, 0.5, 1))
    return min((_centre(changes, comparisons) for changes in corrected), key=lambda found: found[1])


def _centre(changes: Sequence[float], comparisons: int) -> tuple[float, float]:
    """The median of pairwise means is nearly as sharp as the mean, and outliers can't move it."""
    means = [(a + b) / 2 for i, a in enumerate(changes) for b in changes[i:]]
    centre = statistics.median(means)
    spread = 1.8 * statistics.median(abs(change - centre) for change in changes)
    z = statistics.NormalDist().inv_cdf(1 - FALSE_ALARMS / comparisons)
    return centre, z * math.hypot(spread / math.sqrt(len(changes)), _BETWEEN_PROCESSES)


def alternate(
    openers: Sequence[Opener], metrics: Sequence[str], devices_asked_for: bool, threshold: float
) -> dict[Key, tuple[float, float]]:
    """Measure every metric on both sides, and return each time's `estimate`.

    A time that may be past the threshold is measured again in new processes before it counts.
    """
    changes: dict[Key, list[Pair]] = defaultdict(list)
    open_keys: list[Key] = []
    for stage in range(STAGES):
        with ExitStack() as stack:
            sides = [stack.enter_context(opener()) for opener in openers]
            if stage == 0:
                open_keys = _first_pass(sides, metrics, devices_asked_for)
            label = "repeating suspects" if stage else "timing in turns"
            with progress_bar(PAIRS * len(open_keys), label) as bar:
                _time_pairs(sides, open_keys, changes, bar)
        found = {key: estimate(own, len(changes)) for key, own in changes.items()}
        open_keys = [
            key for key in open_keys if key in found and _is_open(*found[key], threshold, stage)
        ]
        if not open_keys:
            break
    return found


def _is_open(change: float, margin: float, threshold: float, stage: int) -> bool:
    limit = math.log1p(threshold)
    return change + margin > limit and (stage == 0 or change - margin < limit)


def _first_pass(
    sides: Sequence[Bench], metrics: Sequence[str], devices_asked_for: bool
) -> list[Key]:
    series = list(sides[0].plan.series) if devices_asked_for else sides[0].present()
    once = [metric for metric in dict.fromkeys(["drift", *metrics]) if metric not in ROUND_METRICS]
    with progress_bar(len(series), "judging") as bar:
        for one in series:
            for side in sides:
                for metric in once:
                    if has_metric(one, metric):
                        side.measure(metric, one)
            bar.update()
    return [(one, metric) for one in series for metric in ROUND_METRICS if metric in metrics]


def _time_pairs(
    sides: Sequence[Bench], keys: list[Key], changes: dict[Key, list[Pair]], bar: tqdm
) -> None:
    for number in range(PAIRS):
        for series, metric in keys:
            order = (1, 0) if number % 2 else (0, 1)
            found = {side: sides[side].measure(metric, series) for side in order}
            if all("rounds" in own for own in found.values()):
                base, head = found[0], found[1]
                time = math.log(min(head["rounds"][-1]) / min(base["rounds"][-1]))
                pace = math.log(head["yardsticks"][-1] / base["yardsticks"][-1])
                changes[series, metric].append((time, pace))
            bar.update()
