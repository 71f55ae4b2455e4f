"""The ways in which a series can change."""

import math
from dataclasses import dataclass
from typing import Literal

from rnnbench.history.table.lines import State
from rnnbench.store.entries import Sketch

THRESHOLD = 0.05  # by which a time or memory may grow, unless its series has another

# unclear: it may be worse, and that has not been shown. It is never a pass.
Way = Literal["better", "same", "unclear", "worse"]
Move = Literal[
    "slower", "faster", "more memory", "less memory", "larger error", "smaller error", "changed"
]
OfResults = Literal["answer changed", "more wrong", "fails at other sizes"]
WORSE: tuple[Move, ...] = ("slower", "more memory", "larger error")
ANSWER, VERDICT = "answer", "verdict"  # stand where a metric does

_MOVES: dict[str, tuple[Move, Move]] = {
    "seconds": ("slower", "faster"),
    "bytes": ("more memory", "less memory"),
    "relative error": ("larger error", "smaller error"),
    "floors": ("larger error", "smaller error"),
}


def move(unit: str, change: float) -> Move:
    return _MOVES.get(unit, ("changed", "changed"))[int(change < 0)]


@dataclass(frozen=True)
class Extent:
    """How far a fault reaches."""

    errors: tuple[tuple[str, float], ...] = ()  # the relative error of each tensor that is off
    length: int = 0  # the shortest at which it was found
    # An acceptance keeps none of these:
    trial: str = ""  # what else tells the trial of that length from others
    right: tuple[tuple[str, float], ...] = ()  # the relative error of each other tensor
    rounding: tuple[tuple[str, float], ...] = ()  # how much of each of `errors` may be rounding


@dataclass(frozen=True)
class Change:
    """Of one series, as an acceptance speaks of it. Comparisons and findings both give these."""

    series: str
    metric: str  # empty for another project's benchmark
    kind: str
    base: str  # a commit or AXIS=VALUE; empty for a fault that was always there
    head: str
    size: float = math.nan  # a ratio, or the answers' distance
    margin: float = 0.0  # what noise could add to a ratio, as a share
    threshold: float = THRESHOLD
    states: tuple[State | None, State] | None = None  # for a change of verdict
    torch: str = ""
    extent: Extent = Extent()  # of a wrong result
    answer: tuple[Sketch, ...] = ()  # the new one
