"""The cheapest constant levels for many series at once.

A point costs its squared distance from its level, capped so that outliers don't pull, and each
level costs a penalty. With levels drawn from a short list of candidates, one sweep finds the best.
"""

import math
from collections.abc import Sequence

import numpy as np

FAR = 3.0  # standard deviations from its level, beyond which a point is an outlier
_CANDIDATES = 40


def penalty(length: int) -> float:
    return 3 * math.log(length) + 6


def running_median(values: np.ndarray, width: int) -> np.ndarray:
    """Of an odd width. Towards the ends, the window stays where it last fitted."""
    if len(values) < width:
        return np.full(len(values), np.median(values))
    windows = np.sort(np.lib.stride_tricks.sliding_window_view(values, width), axis=1)
    return windows[np.clip(np.arange(len(values)) - width // 2, 0, len(windows) - 1), width // 2]


def _candidates(logs: np.ndarray, sigma: float) -> np.ndarray:
    """Running medians, thinned until few are left."""
    medians, spacing = np.sort(running_median(logs, 3)), 0.25 * sigma
    while True:
        levels = medians[np.diff(np.rint(medians / spacing), prepend=-np.inf) > 0]
        if len(levels) <= _CANDIDATES:
            return np.resize(levels, _CANDIDATES)
        spacing *= 1.3


def sweep(batch: Sequence[np.ndarray], sigmas: Sequence[np.ndarray]) -> list[list[int]]:
    """For each series, the positions at which a new level starts."""
    lengths = [len(logs) for logs in batch]
    x, weight = np.zeros((2, max(lengths), len(batch), 1), np.float32)
    levels = np.empty((len(batch), _CANDIDATES), np.float32)
    for row, (logs, sigma) in enumerate(zip(batch, sigmas)):
        x[: len(logs), row, 0], weight[: len(logs), row, 0] = logs - logs[0], 1 / sigma
        levels[row] = _candidates(logs - logs[0], float(sigma.min()))
    rows, price = np.arange(len(batch)), np.array(list(map(penalty, lengths)), np.float32)
    began = np.zeros((len(x) + 1, len(batch)), np.int32)  # the last level of the first t points
    cost, start = np.zeros(levels.shape, np.float32), np.zeros(levels.shape, np.int32)
    for t in range(len(x)):
        cost += np.minimum(np.square((x[t] - levels) * weight[t]), FAR**2)
        cheapest = cost.argmin(axis=1)
        began[t + 1], fresh = start[rows, cheapest], (cost[rows, cheapest] + price)[:, None]
        np.putmask(start, fresh < cost, t + 1)
        np.minimum(cost, fresh, out=cost)
    found = []
    for row, end in enumerate(lengths):
        starts = []
        while (end := int(began[end, row])) > 0:
            starts.append(end)
        found.append(starts[::-1])
    return found
