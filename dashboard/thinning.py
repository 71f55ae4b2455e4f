"""Which points of a long line are drawn. None is made up: each is one that was measured."""

import math

import numpy as np

STRETCHES = 120  # across a chart


def stretch_length(places: float) -> int:
    """In places. It is 1 where nothing is to be left out."""
    length = math.ceil(places / STRETCHES)
    return length if length > 2 else 1


def drawn_points(
    x: np.ndarray, heights: np.ndarray, verdicts: np.ndarray, places: int, zoom: tuple[float, float]
) -> np.ndarray:
    """The highest and lowest of each stretch, both ends, and each side of a change of verdict.

    `x` rises, among so many `places`. Within the `zoom`, the stretches are shorter.
    """
    whole, close = stretch_length(places), stretch_length(min(places, zoom[1] - zoom[0]))
    if whole == 1:
        return np.arange(len(x))
    is_close = (zoom[0] - 1 <= x) & (x <= zoom[1] + 1)
    stretch = np.where(is_close, x // close, -1 - x // whole)
    order = np.lexsort((heights, stretch))
    starts = np.flatnonzero(np.diff(stretch[order])) + 1
    lowest, highest = order[np.append(0, starts)], order[np.append(starts - 1, len(x) - 1)]
    is_gap = np.isnan(heights)
    changes = np.flatnonzero((verdicts[1:] != verdicts[:-1]) | (is_gap[1:] != is_gap[:-1]))
    highest = highest[heights[highest] != heights[lowest]]
    return np.unique(np.concatenate([lowest, highest, changes, changes + 1, [0, len(x) - 1]]))
