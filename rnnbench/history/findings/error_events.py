"""Rounding errors that grow or shrink several times over along commits, while the verdict holds."""

from collections.abc import Iterator
from statistics import median

import numpy as np
import pandas as pd

from rnnbench.history.change.values import ERROR_GROWTH, error_sizes
from rnnbench.history.findings.events import Event
from rnnbench.history.table.lines import METHOD, SERIES, TRACK, split_lines


def error_events(rows: pd.DataFrame) -> Iterator[Event]:
    """Every run draws the same inputs, so one point is enough: there is no noise to outlast."""
    ours = rows["metric"].notna().to_numpy()
    sizes, values = np.full(len(rows), np.nan), rows["value"].to_numpy()
    sizes[ours] = error_sizes(rows[ours])
    for line in split_lines(rows, np.isfinite(sizes), TRACK + SERIES + METHOD):
        line_sizes = sizes[line]
        left: list[float] = []  # the levels from which it has grown
        for index, level in _jumps(line_sizes):
            row, previous, grew = int(line[index]), int(line[index - 1]), line_sizes[index] > level
            if any(not grew and _are_alike(line_sizes[index], old) for old in left):
                continue  # the way back is the same story
            left += [level] if grew else []
            high = np.flatnonzero(line_sizes >= ERROR_GROWTH * level)
            exact = level == line_sizes[index - 1] and values[row] > 0 and values[previous] > 0
            yield Event(
                "larger error" if grew else "smaller error",
                row,
                previous,
                float(values[row] / values[previous] if exact else line_sizes[index] / level),
                worse=bool(grew),
                last=int(line[-1]),
                end=int(line[high[-1] + 1]) if grew and high[-1] + 1 < len(line) else None,
            )


def _are_alike(first: float, second: float) -> bool:
    return max(first / second, second / first) < ERROR_GROWTH


def _jumps(sizes: np.ndarray) -> Iterator[tuple[int, float]]:
    """Each point that is far from the level before it, and outside of all that the level spans."""
    seen = [float(sizes[0])]
    for index in np.flatnonzero(np.diff(sizes)) + 1:
        size, level = float(sizes[index]), median(seen)
        if not _are_alike(size, level) and not min(seen) <= size <= max(seen):
            yield int(index), level
            seen = []
        seen.append(size)
