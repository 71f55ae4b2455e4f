"""A pattern that repeats every few points, such as a machine that is quiet at weekends."""

import numpy as np

_LONGEST = 32  # points in a period
_FEWEST = 4  # periods in the series


def without_seasons(logs: np.ndarray) -> np.ndarray | None:
    """None unless points a period apart are far more alike than those in between."""
    if (longest := min(_LONGEST, len(logs) // _FEWEST)) < 2:
        return None
    gaps = [logs[lag:] - logs[:-lag] for lag in range(1, longest + 2)]
    spread = np.array([np.sort(abs(gap - np.median(gap)))[3 * len(gap) // 4] for gap in gaps])
    dip = (spread + 1e-9) / (np.maximum.accumulate(spread) + 1e-9)
    if (deepest := dip[:-1].min()) > 0.5 or dip[-1] < deepest - 0.05:
        return None
    period = int(np.argmax((dip[:-1] <= deepest + 0.1) & (np.diff(dip) >= 0))) + 1  # no multiple
    mean = np.convolve(logs, np.ones(period) / period, "valid")
    rest = logs - mean[np.clip(np.arange(len(logs)) - period // 2, 0, len(mean) - 1)]
    pattern = np.array([np.median(rest[phase::period]) for phase in range(period)])
    return np.asarray(logs - np.resize(pattern, len(logs)))
