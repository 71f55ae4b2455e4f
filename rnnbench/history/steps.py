"""`find_steps`: lasting changes of level in noisy series.

It fits constant levels to the logarithms. A point costs its squared distance from its level, capped
so that outliers don't pull, and each level costs a penalty. With the levels drawn from a short list
of candidates, one sweep finds the cheapest fit, and it serves many series at once.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

SHORTEST = 4  # points in a level
SMALLEST = math.log(1.035)  # levels nearer than this are one
_CAP = 3.0  # standard deviations
_LEAST_NOISE = 0.002
_CANDIDATES = 40
_BATCH = 256


@dataclass(frozen=True)
class Step:
    index: int  # the position of the first value at the new level
    before: float
    after: float


def find_steps(values: Iterable[float]) -> list[Step]:
    """The steps in one series, oldest first. NaN, zero, negative and infinite values are gaps."""
    series = np.array(values if isinstance(values, np.ndarray) else list(values), float)
    if series.ndim != 1:
        raise ValueError(f"find_steps takes one series, got an array of shape {series.shape}")
    where = np.flatnonzero(np.isfinite(series) & (series > 0))
    logs = np.log(series[where])
    (starts,) = level_starts([logs])
    levels = [float(np.median(part)) for part in np.split(series[where], starts)] if starts else []
    return [Step(int(where[start]), *pair) for start, pair in zip(starts, pairwise(levels))]


def noise_of(logs: np.ndarray) -> float:
    """A standard deviation, from neighbours' differences, which a step barely touches."""
    if len(logs) < 2:
        return _LEAST_NOISE
    gaps = np.sort(np.abs(np.diff(logs)))
    return max(float(gaps[len(gaps) // 2]) / 0.954, _LEAST_NOISE)


def level_starts(many: Sequence[np.ndarray]) -> Iterator[list[int]]:
    """For each series of logarithms, the positions at which a new level starts."""
    for first in range(0, len(many), _BATCH):
        batch = many[first : first + _BATCH]
        long = [logs for logs in batch if len(logs) >= 2 * SHORTEST]
        fitted = iter(_fit(long) if long else ())
        for logs in batch:
            yield _merged(logs, next(fitted)) if len(logs) >= 2 * SHORTEST else []


def _candidates(scaled: np.ndarray) -> np.ndarray:
    """Running medians, thinned until few are left."""
    windows = np.sort(np.lib.stride_tricks.sliding_window_view(scaled, SHORTEST), axis=1)
    medians, spacing = np.sort(windows[:, 1:3].mean(axis=1)), 0.25
    while (
        len(levels := medians[np.diff(np.rint(medians / spacing), prepend=-np.inf) > 0])
        > _CANDIDATES
    ):
        spacing *= 1.3
    return np.resize(levels, _CANDIDATES)


def _fit(batch: Sequence[np.ndarray]) -> list[list[int]]:
    lengths = np.array([len(logs) for logs in batch])
    x = np.zeros((lengths.max(), len(batch), 1), np.float32)
    levels = np.empty((len(batch), _CANDIDATES), np.float32)
    for row, logs in enumerate(batch):
        scaled = (logs - logs[0]) / noise_of(logs)
        x[: len(logs), row, 0], levels[row] = scaled, _candidates(scaled)
    penalty = _penalty(lengths).astype(np.float32)
    rows = np.arange(len(batch))
    best = np.full((len(x) + 1, len(batch)), np.inf, np.float32)  # the cost of the first t points
    began = np.zeros((len(x) + 1, len(batch)), np.int32)  # where their last level starts
    best[0] = 0
    cost, start = np.full(levels.shape, np.inf, np.float32), np.zeros(levels.shape, np.int32)
    recent = np.zeros((SHORTEST, *levels.shape), np.float32)
    for t in range(1, len(x) + 1):
        recent[t % SHORTEST] = np.minimum(np.square(x[t - 1] - levels), _CAP**2)
        if t < SHORTEST:
            continue
        cost += recent[t % SHORTEST]
        fresh = recent.sum(axis=0) + (best[t - SHORTEST] + penalty)[:, None]
        np.putmask(start, fresh < cost, t - SHORTEST)
        np.minimum(cost, fresh, out=cost)
        cheapest = cost.argmin(axis=1)
        best[t], began[t] = cost[rows, cheapest], start[rows, cheapest]
    found = []
    for row, end in enumerate(lengths):
        starts = []
        while (end := int(began[end, row])) > 0:
            starts.append(end)
        found.append(starts[::-1])
    return found


def _penalty(lengths: np.ndarray) -> np.ndarray:
    return 3 * np.log(lengths) + 6


def _merged(logs: np.ndarray, starts: list[int]) -> list[int]:
    """Join the nearest neighbours first, until all levels stand apart."""
    if not starts:
        return starts
    bounds = [0, *starts, len(logs)]
    levels = [float(np.median(logs[a:b])) for a, b in pairwise(bounds)]
    while len(levels) > 1:
        gaps = np.abs(np.diff(levels))
        nearest = int(gaps.argmin())
        if gaps[nearest] >= SMALLEST:
            break
        del bounds[nearest + 1]
        levels[nearest : nearest + 2] = [
            float(np.median(logs[bounds[nearest] : bounds[nearest + 1]]))
        ]
    return bounds[1:-1]
