"""Stretches of a series that are level or sloped. Stairs that a slope explains become one."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TypeVar

import numpy as np

from rnnbench.history.fitting.sweep import penalty

_SLOPE = 14.0  # what a slope must save, in squared standard deviations
_FEWEST_FOR_SLOPE = 6

_Place = TypeVar("_Place", float, np.ndarray)


@dataclass(frozen=True)
class Piece:
    start: int
    stop: int
    centre: float
    level: float  # at the centre
    slope: float
    weight: float  # one over the variance of the level
    spread: float  # and of the slope; infinite where none was fitted
    misfit: float

    @property
    def cost(self) -> float:
        return self.misfit + (_SLOPE if self.slope else 0.0)

    def at(self, place: _Place) -> _Place:
        return self.level + self.slope * (place - self.centre)

    def variance(self, place: float) -> float:
        return 1 / self.weight + (place - self.centre) ** 2 / self.spread


def piece(logs: np.ndarray, weights: np.ndarray, start: int, stop: int) -> Piece:
    x, w, t = logs[start:stop], weights[start:stop], np.arange(start, stop, 1.0)
    weight = float(w.sum())
    centre, level = float(w @ t) / weight, float(w @ x) / weight
    x, t = x - level, t - centre
    misfit, spread, lean = float(w @ x**2), float(w @ t**2), float(w @ (t * x))
    if len(x) < _FEWEST_FOR_SLOPE or (saved := lean**2 / spread) < _SLOPE:
        return Piece(start, stop, centre, level, 0.0, weight, np.inf, misfit)
    return Piece(start, stop, centre, level, lean / spread, weight, spread, misfit - saved)


def joined_pieces(logs: np.ndarray, weights: np.ndarray, starts: Sequence[int]) -> list[Piece]:
    """Joins the neighbours that gain most from it, until none do."""
    found = [piece(logs, weights, *span) for span in pairwise([0, *starts, len(logs)])]

    def union(index: int) -> tuple[float, Piece]:
        first, second = found[index : index + 2]
        both = piece(logs, weights, first.start, second.stop)
        return both.cost - first.cost - second.cost, both

    unions = [union(index) for index in range(len(found) - 1)]
    while unions:
        index = min(range(len(unions)), key=lambda key: unions[key][0])
        if unions[index][0] > penalty(len(logs)):
            break
        found[index : index + 2] = [unions.pop(index)[1]]
        for near in {index - 1, index} & {*range(len(unions))}:
            unions[near] = union(near)
    return found
