"""What a comparison of two sides found."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from rnnbench.cases.series import Metric
from rnnbench.history.compare.operators import OperatorChange
from rnnbench.history.table.lines import State
from rnnbench.store.entries import Shape

THRESHOLD = 0.05

Move = Literal[
    "slower", "faster", "more memory", "less memory", "larger error", "smaller error", "changed"
]
Outcome = Literal["same", Move]
WORSE: tuple[Move, ...] = ("slower", "more memory", "larger error")


class InTurns(NamedTuple):
    """A time that both sides measured in turns."""

    change: float  # the median log ratio
    margin: float  # how far that may be from the true one
    base: float  # with `head`, the seconds of a typical pair of samples
    head: float


Paired = Mapping[tuple[str, str], InTurns]  # by series and metric


@dataclass(frozen=True)
class Place:
    """Where a series was measured on both sides."""

    series: str
    machine: str
    where: str  # the machine and the versions, as far as they tell it from the other places
    also: str  # what else differs between the sides, such as "triton 3.7.1 → 3.9.0"
    sides: tuple[str, str] = ("", "")  # the versions that are compared, or else the commits


@dataclass(frozen=True)
class ValuePair:
    place: Place
    metric: Metric | Literal[""]  # empty for another project's benchmark
    unit: str
    base: float
    head: float
    ratio: float
    margin: float  # the relative change that noise could explain
    outcome: Outcome
    regression: bool
    paired: bool = False  # whether the ratio is from times that were taken in turns
    operators: tuple[OperatorChange, ...] = ()  # those that changed most, if the time moved
    accepted: str = ""  # why it is no regression


@dataclass(frozen=True)
class VerdictChange:
    place: Place
    base: State
    head: State
    regression: bool
    detail: str  # HEAD's reason, or why it is accepted


@dataclass(frozen=True)
class Gap:
    """Something that could not be compared."""

    series: str
    metric: str
    why: str
    lost_verdict: bool = False  # then a fault may hide in it
    where: str = ""
    only: str = ""  # BASE or HEAD, where the other side lacks the series
    redefined: bool = False  # the benchmark or its shape differs between the sides


@dataclass(frozen=True)
class Comparison:
    base: str
    head: str
    values: Sequence[ValuePair] = ()  # regressions first, then by falling ratio
    verdicts: Sequence[VerdictChange] = ()
    not_compared: Sequence[Gap] = ()
    threshold: float = THRESHOLD
    measured: bool = False  # in which case a gap is a failure to do what was asked
    notes: Sequence[str] = ()  # what is amiss, though it did not change
    shapes: Mapping[str, Shape] = field(default_factory=dict)  # of its workloads

    @property
    def rows(self) -> list[VerdictChange | ValuePair]:
        """Regressions first."""
        rows: list[VerdictChange | ValuePair] = [*self.verdicts, *self.values]
        return sorted(rows, key=lambda row: not row.regression)

    @property
    def exit_status(self) -> int:
        if any(row.regression for row in self.rows):
            return 1
        unknown = any(gap.lost_verdict for gap in self.not_compared)
        unanswered = not self.rows or unknown or self.mostly_edited
        return 3 if unanswered or (self.measured and self.not_compared) else 0

    @property
    def mostly_edited(self) -> bool:
        """A filter leaves series alone on one side. An edit does on both, or redefines them."""
        only = Counter(gap.only for gap in self.not_compared)
        redefined = sum(gap.redefined for gap in self.not_compared)
        return redefined + min(only["BASE"], only["HEAD"]) > len(self.values)
