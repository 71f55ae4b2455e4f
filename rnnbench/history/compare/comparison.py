"""What a comparison of two sides found."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from rnnbench.history.change.kinds import ANSWER, THRESHOLD, VERDICT, Change, Extent, Way
from rnnbench.history.compare.operators import OperatorChange
from rnnbench.history.table.lines import State
from rnnbench.store.entries import Shape, Sketch


@dataclass(frozen=True)
class Place:
    """Where a series was measured on both sides."""

    series: str
    machine: str
    where: str  # the machine and the versions, as far as they tell it from the other places
    also: str  # what else differs between the sides, such as "triton 3.7.1 → 3.9.0"
    sides: tuple[str, str]  # the two commits, or else each as AXIS=VALUE
    torch: str = ""  # HEAD's


@dataclass(frozen=True, kw_only=True)
class Row:
    place: Place
    way: Way
    detail: str = ""
    accepted: str = ""  # why it is no regression
    earlier: str = ""  # what was accepted of its series before

    @property
    def regression(self) -> bool:
        return self.way == "worse" and not self.accepted

    @property
    def fails(self) -> bool:
        return self.way in ("worse", "unclear") and not self.accepted

    @property
    def details(self) -> list[str]:
        accepted = f"accepted: {self.accepted}" if self.accepted else ""
        return list(filter(None, [accepted, self.detail, self.earlier]))


@dataclass(frozen=True, kw_only=True)
class ValuePair(Row):
    """For the metric `answer`, `head` is the distance and `margin` what rounding explains."""

    metric: str  # empty for another project's benchmark
    unit: str
    base: float
    head: float
    ratio: float
    margin: float  # the relative change that noise could explain
    outcome: str
    measured: tuple[float, float] | None = None  # where `base` and `head` are the shown times
    threshold: float = THRESHOLD
    paired: bool = False  # whether the ratio is from times that were taken in turns
    operators: tuple[OperatorChange, ...] = ()  # those that changed most, if the time moved
    answer: tuple[Sketch, ...] = ()  # HEAD's

    @property
    def change(self) -> Change:
        size = self.head if self.metric == ANSWER else self.ratio
        named = self.place.series, self.metric, self.outcome
        return Change(
            *named, *self.place.sides, size, self.margin, self.threshold, answer=self.answer
        )


@dataclass(frozen=True, kw_only=True)
class VerdictChange(Row):
    base: State | None  # None where BASE lacks the series
    head: State
    kind: str = "verdict changed"
    extent: Extent = field(default_factory=Extent)  # of a wrong result
    metrics: tuple[str, ...] = ()  # those that show it

    @property
    def change(self) -> Change:
        place, states = self.place, (self.base, self.head)
        named = place.series, VERDICT, self.kind
        return Change(*named, *place.sides, states=states, torch=place.torch, extent=self.extent)

    @property
    def outcome(self) -> str:
        if self.kind == "more wrong":
            return f"{self.head}, more than before"
        where = " at other sizes" if self.kind == "fails at other sizes" else ""
        return f"{self.base or 'absent'} → {self.head}{where}"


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
class StillWrong:
    """A series that is wrong on HEAD, though that is no change."""

    series: str
    where: str
    state: State
    on_base_too: bool  # or else BASE lacks it


@dataclass(frozen=True)
class Comparison:
    base: str
    head: str
    values: Sequence[ValuePair] = ()  # by falling ratio
    verdicts: Sequence[VerdictChange] = ()
    not_compared: Sequence[Gap] = ()
    threshold: float = THRESHOLD
    measured: bool = False  # in which case a gap is a failure to do what was asked
    notes: Sequence[str] = ()  # what is amiss, though it did not change
    unanswered: Mapping[Place, str] = field(default_factory=dict)  # why answers don't compare
    shapes: Mapping[str, Shape] = field(default_factory=dict)  # of its workloads
    still_wrong: Sequence[StillWrong] = ()
    commits: Sequence[str] = ()  # those of HEAD's rows that were compared
    unread: Sequence[str] = ()  # damaged files of the two sides

    @property
    def rows(self) -> list[VerdictChange | ValuePair]:
        """Regressions first."""
        rows: list[VerdictChange | ValuePair] = [*self.verdicts, *self.values]
        return sorted(rows, key=lambda row: not row.regression)

    @property
    def answers(self) -> list[ValuePair]:
        return [value for value in self.values if value.metric == ANSWER]

    @property
    def exit_status(self) -> int:
        if any(row.regression for row in self.rows):
            return 1
        is_unclear = any(row.fails for row in self.rows) or self.mostly_edited
        is_open = not self.rows or is_unclear or self.is_damaged
        excused = {change.place.series for change in self.verdicts if change.accepted}
        lacks = any(gap.series not in excused for gap in self.not_compared)
        return 3 if is_open or (self.measured and lacks) else 0

    @property
    def is_damaged(self) -> bool:
        return bool(self.unread) or any(gap.lost_verdict for gap in self.not_compared)

    @property
    def mostly_edited(self) -> bool:
        """A filter leaves series alone on one side. An edit does on both, or redefines them."""
        only = Counter(gap.only for gap in self.not_compared)
        redefined = sum(gap.redefined for gap in self.not_compared)
        compared = sum(value.metric != ANSWER for value in self.values)
        return redefined + min(only["BASE"], only["HEAD"]) > compared
