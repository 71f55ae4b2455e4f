"""What happened to single series. `find` groups these by cause."""

from dataclasses import dataclass
from math import log, nan

from rnnbench.history.compare.noise import OF_PRECISION
from rnnbench.history.findings.finding import Kind
from rnnbench.history.table.lines import State
from rnnbench.verdicts import FAULTY, PASSING


@dataclass(frozen=True, slots=True)
class Event:
    kind: Kind
    row: int  # in the table: the first row of the new state
    previous: int | None  # the last row of the old one
    ratio: float = nan
    noise: float = nan
    before: State | None = None  # with `after`, for a change of verdict
    after: State | None = None
    axis: str = "commit"  # or a package
    changed: tuple[str, ...] = ("code",)
    confirmed: bool = True
    worse: bool = False
    start: int | None = None  # a row of the run where it began, if the series has none there
    last: int | None = None  # the newest row that has it, if that isn't `row`
    end: int | None = None  # the first row at which it had recovered
    then: State | None = None  # and the verdict there
    span: tuple[int, int] | None = None  # the first and last row of a creep or a standing fault
    unpaired: bool = False
    eased: tuple[int, float] | None = None  # the row at which part was undone, and the ratio left

    @property
    def recovered(self) -> bool:
        return self.end is not None

    @property
    def newest(self) -> int:
        return self.row if self.last is None else self.last

    @property
    def size(self) -> float:
        """0 for a change of verdict."""
        return abs(log(self.ratio)) if self.ratio > 0 else 0.0

    @property
    def size_left(self) -> float:
        return abs(log(self.eased[1])) if self.eased and not self.recovered else self.size

    @property
    def turn(self) -> str:
        """Empty for a change of value. A finding's id is made from it, so its form must stay."""
        if self.start is not None:
            return "absent"
        return " → ".join(str(state.in_ids) for state in (self.before, self.after) if state)


@dataclass(frozen=True, slots=True)
class Located:
    """An event, with what its row says of the series and of the run."""

    event: Event
    label: str
    benchmark: str
    machine: str
    metric: str  # empty for another project's benchmark, as are the next six
    cell: str
    variant: str
    workload: str
    torch: str
    dtype: str
    device: str
    where: str  # its machine and environment, as far as they vary
    environment: str  # the same without the machine
    state: State  # in the newest row that has it, whose cause may be the more exact
    reason: str
    gone: bool  # its series is no longer measured there
    place: str  # the commit or version at which it began; empty if it was always there
    after: int  # the position of the last commit before it, or -1
    at: int
    excuse: str  # why it is a known fault


def verdict_event(before: State, after: State, row: int, previous: int, passed: bool) -> Event:
    """`passed` says whether the series has ever passed before."""
    old, new = before.verdict, after.verdict
    kind: Kind = "verdict changed"
    if new == "error":
        kind = "started failing"
    elif new == "unsupported":
        kind = "stopped being measured"
    elif old in PASSING and new == "wrong" and after.cause in OF_PRECISION:
        kind = "drift grew past its limit"
    worse = new in FAULTY or (new not in PASSING and old in PASSING)
    worse |= new == "unsupported" and passed
    return Event(kind, row, previous, before=before, after=after, worse=worse)


Group = list[Located]
