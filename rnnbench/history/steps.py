"""`find_steps`: lasting changes of level in noisy series."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from rnnbench.history.fitting.course import Line, courses

_NEAR = 4  # the points that give a level beside a step, where the series creeps


@dataclass(frozen=True)
class Step:
    index: int  # the position of the first value at the new level
    before: float
    after: float


def find_steps(values: Iterable[float]) -> list[Step]:
    """The steps in one series, oldest first. NaN, zero, negative and infinite values are gaps.

    A level takes two points. A slope, a season and an outlier are no steps.
    """
    series = np.array(values if isinstance(values, np.ndarray) else list(values), float)
    if series.ndim != 1:
        raise ValueError(f"find_steps takes one series, got an array of shape {series.shape}")
    where = np.flatnonzero(np.isfinite(series) & (series > 0))
    (course,) = courses([Line(np.log(series[where]))])
    bounds = [0, *(jump.first for jump in course.jumps), len(where)]
    ends = []
    for start, stop in pairwise(bounds) if course.jumps else ():
        stretch = series[where[start:stop]]
        near = _NEAR if any(start <= creep.last < stop for creep in course.creeps) else len(stretch)
        ends.append((float(np.median(stretch[:near])), float(np.median(stretch[-near:]))))
    return [
        Step(int(where[at]), old[1], new[0]) for at, (old, new) in zip(bounds[1:], pairwise(ends))
    ]
