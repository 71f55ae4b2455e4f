"""Times from hosted runners, which lie on two or three levels from run to run.

A change of the code moves all of those levels. A spell of runs on one kind of runner only stays on
a level that single runs visit too, and the others go on around it.
"""

from collections.abc import Sequence

import numpy as np

from rnnbench.history.fitting.pieces import Piece
from rnnbench.history.fitting.sweep import FAR

_WINDOW = 40  # points on each side of a jump, which show the levels there
_AROUND = 80  # and those that may have visited one
_GOING_ON = 2  # points that show a level to be there still
_TOO_FEW = 6  # at a series' end, to show that
_BETTER = 0.85  # the share of the mismatch that may be left once all levels are moved
_STRAYS = 0.05  # the share of points off their level, from which there are several levels
_UNSEEN = 0.1  # so many runs count as seen at any level
_NEAR = 15  # points by which a jump may be misplaced


class Levels:
    def __init__(self, logs: np.ndarray, sigma: float, pieces: Sequence[Piece]) -> None:
        self._logs, self._sigma = logs, sigma
        fitted = [one.at(np.arange(one.start, one.stop, 1.0)) for one in pieces]
        self._off = abs(logs - np.concatenate(fitted))

    def is_spell(self, old: Piece, new: Piece) -> bool:
        """Whether the jump between these two only begins or ends one."""
        edge, size = new.start, _size(old, new)
        before, after = self._logs[max(0, edge - _WINDOW) : edge], self._logs[edge : edge + _WINDOW]
        have_all_moved = _mismatch(before + size, after, size) < _BETTER * _mismatch(
            before, after, size
        )
        if have_all_moved and min(len(before), len(after)) >= _TOO_FEW:
            return False
        return self._only_stays(old, new) or self._only_stays(new, old)

    def _only_stays(self, one: Piece, other: Piece) -> bool:
        edge, places = max(one.start, other.start), np.arange(len(self._logs))
        level, usual = one.at(edge - 0.5), other.at(edge - 0.5)
        width = min(FAR * self._sigma, abs(level - usual) / 3)
        is_outside = (abs(places - edge) < _AROUND) & ((places < one.start) | (one.stop <= places))
        visits = is_outside & (self._off > 2 * width) & (abs(self._logs - level) < width)
        is_beyond = ((places >= edge) == (one.start == edge)) & (abs(places - edge) < _WINDOW + 10)
        goes_on = np.sum(is_beyond & (abs(self._logs - usual) < width)) >= _GOING_ON
        return bool(visits.sum() > 1 and (goes_on or is_beyond.sum() < _TOO_FEW))

    def start_of(self, old: Piece, new: Piece) -> int:
        """A run on another level says on which side it lies too, which a fit of one can't use."""
        edge, size = new.start, _size(old, new)
        first, stop = max(old.start, edge - _WINDOW), min(new.stop, edge + _WINDOW)
        if np.mean(self._off[first:stop] > FAR * self._sigma) < _STRAYS:
            return edge
        places = np.arange(first, stop)
        logs = self._logs[first:stop]
        unmoved = logs - size * (places >= edge)

        def likelihood(values: np.ndarray) -> np.ndarray:
            near = np.exp(-0.5 * ((values[:, None] - unmoved) / (1.5 * self._sigma)) ** 2)
            np.fill_diagonal(near, 0)
            return np.asarray(np.log(near.sum(axis=1) + _UNSEEN))

        gain = np.cumsum(likelihood(logs) - likelihood(logs - size))[:-1]  # if it starts after each
        gain[abs(places[1:] - edge) > _NEAR] = -np.inf
        return int(places[1 + gain.argmax()])


def _size(old: Piece, new: Piece) -> float:
    return new.at(new.start - 0.5) - old.at(new.start - 0.5)


def _mismatch(first: np.ndarray, second: np.ndarray, size: float) -> float:
    """How far each point is from the nearest on the other side."""
    gaps = np.minimum(abs(first[:, None] - second), abs(size) / 2)
    return float(gaps.min(axis=0).mean() + gaps.min(axis=1).mean())
