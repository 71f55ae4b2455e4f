"""ReLU inputs within rounding of zero, which a correct implementation may put on either side."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from rnnbench.cases.arrays import Arrays
from rnnbench.cases.case import Case
from rnnbench.judge.answers.oracle import Trace, time_major
from rnnbench.judge.discrepancy import Results, largest

_MARGIN = 4  # times the largest move of an input under the rounding noise
_MOST_TRIALS = 300


@dataclass
class Kinks:
    """Arrays of shape (tape, T, B, H), in the order in which each tape took its steps."""

    slopes: np.ndarray
    undecided: np.ndarray
    at_zero: np.ndarray  # exactly 0 under any rounding: here the slope is a convention


def find_kinks(
    case: Case, exact: Trace, noisy: Trace, gain: float, got: Results, slope_at_zero: float
) -> Kinks:
    """The slopes of the exact pass, corrected where `got` shows which side the last layer took."""
    inputs, moved = (np.array([tape.saved for tape in t.tapes]) for t in (exact, noisy))
    reach = _MARGIN / gain * np.abs(moved - inputs).max(axis=(1, 3), keepdims=True)
    reach = np.maximum(reach, np.median(reach, axis=2, keepdims=True))
    alive = np.ones(inputs.shape, bool)
    for index, tape in enumerate(exact.tapes):
        alive[index] = True if tape.alive is None else tape.alive
    at_zero = (inputs == 0) & (moved == 0) & alive
    undecided = (np.abs(inputs) <= reach) & ~at_zero & alive
    slopes = np.where(inputs == 0, slope_at_zero, inputs > 0)
    if (output := got["output"]) is not None:
        for side, half in enumerate(np.split(time_major(case, output), case.directions, 2)):
            index, half = side - case.directions, half[::-1] if side else half
            slopes[index] = np.where(undecided[index], half > 0, slopes[index])
    return Kinks(slopes, undecided, at_zero)


def settle(case: Case, kinks: Kinks, got: Results, backward: Callable[[], Arrays]) -> bool:
    """Move each undecided slope to the side that brings `backward()` nearer to `got`.

    Rows don't interact, so where `grad_x` tells them apart one trial serves a unit of every row.
    Returns whether every unit was tried.
    """
    by_row = got.get("grad_x") is not None
    units = np.argwhere(kinks.undecided)[::-1]  # as the gradient flows: last layer and step first
    groups = units[:, 2] if by_row else np.zeros(len(units), int)
    rank = np.zeros(len(units), int)
    for group in np.unique(groups):
        rank[groups == group] = np.arange((groups == group).sum())
    trials = int(rank.max(initial=-1)) + 1
    if trials > _MOST_TRIALS or trials * kinks.slopes.size > 1e8:
        return False
    scales = {name: largest(value) or 1.0 for name, value in backward().items()}

    def distance() -> np.ndarray:
        squares = {
            name: ((found - value) / scales[name]) ** 2
            for name, value in backward().items()
            if (found := got.get(name)) is not None
        }
        if not by_row:
            return np.array([sum(square.sum() for square in squares.values())])
        rows = time_major(case, squares["grad_x"]).sum(axis=(0, 2))
        return rows + squares["grad_h0"].sum(axis=(0, 2)) if "grad_h0" in squares else rows

    best = distance()
    for halfway in (False, True, False):  # an input rounded to exactly 0 may get the slope ½
        for trial in range(trials):
            where, group = tuple(units[rank == trial].T), groups[rank == trial]
            before = kinks.slopes[where]
            kinks.slopes[where] = 0.5 if halfway else before < 0.75
            tried = distance()
            kinks.slopes[where] = np.where((tried < best)[group], kinks.slopes[where], before)
            best = np.minimum(best, tried)
    return True
